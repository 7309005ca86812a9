"""What is published on several parameters of interest: tables, regions, figures and the method."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

from refprior.display.numbers import format_credibility
from refprior.inference.joint import JointPosterior
from refprior.inference.regions import Region
from refprior.paper import plots
from refprior.paper.cells import Column, Sheet
from refprior.paper.methods import joint_paragraph
from refprior.paper.pictures import Picture, picture_of
from refprior.paper.plots.joint import CREDIBILITIES
from refprior.scans.description import model_summary
from refprior.scans.provenance import package_versions

# So many parameters get the regions of all their pairs.
_MOST_PAIRED = 3


def pairs_of(joint: JointPosterior) -> list[tuple[str, str]]:
    """Those whose regions are published."""
    return list(combinations(joint.names[:_MOST_PAIRED], 2))


def regions_of(joint: JointPosterior, pair: tuple[str, str]) -> list[Region]:
    """A pair's regions of the default kind."""
    return [joint.region(*pair, credibility) for credibility in CREDIBILITIES]


def joint_pictures(joint: JointPosterior, look: Mapping[str, Any]) -> dict[str, Picture]:
    """By kind: "intervals", "corner", and "regions" with the number of a pair."""
    others = ", with the other parameters integrated out" * (len(joint.names) > 2)
    pictures = {
        "intervals": picture_of(
            "Each parameter's intervals: central if it is two-sided, and HPD otherwise.",
            plots.intervals(joint, **look),
        ),
        "corner": picture_of(
            "Each parameter's posterior, and the HPD regions of pairs.", plots.corner(joint, **look)
        ),
    }
    for number, (x, y) in enumerate(pairs_of(joint), start=1):
        drawn = plots.regions(joint, x=x, y=y, **look)
        pictures[f"regions_{number}"] = picture_of(f"The credible regions of {x} and {y}{others}.", drawn)
    return pictures


def intervals_sheet(joint: JointPosterior) -> Sheet:
    """Each parameter's median, and the outer ends of its intervals."""
    columns = [
        Column("parameter", "Parameter", joint.names),
        Column("median", "Median", [joint[name].median() for name in joint]),
    ]
    for credibility in CREDIBILITIES:
        level, found = format_credibility(credibility), joint.intervals(credibility).values()
        columns += [
            Column(f"{side}_{level[:-1]}", f"{level} interval, {side} end", [own[k] for own in found])
            for k, side in enumerate(("lower", "upper"))
        ]
    kinds = [own.kind_name + ", in several pieces" * (len(own.pieces) > 1) for own in found]
    title = "Credible intervals, each with the other parameters integrated out"
    return Sheet(title, [*columns, Column("kind", "Kind of interval", kinds)])


def correlations_sheet(joint: JointPosterior) -> Sheet:
    """One row for each element of the matrix."""
    first, second = zip(*((a, b) for a in joint for b in joint), strict=True)
    columns = [
        Column("first", "First parameter", first),
        Column("second", "Second parameter", second),
        Column("correlation", "Correlation", list(map(joint.correlation, first, second))),
    ]
    return Sheet("Posterior correlations of the parameters of interest", columns)


def joint_methods(joint: JointPosterior) -> str:
    """The paragraph to cite."""
    figures = {**joint[joint.names[0]].context(), "model": model_summary(joint.model)}
    kind = joint.region(*pairs_of(joint)[0]).kind
    return joint_paragraph(", ".join(joint.names), figures, kind, package_versions())
