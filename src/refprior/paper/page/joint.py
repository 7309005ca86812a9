"""The report on several parameters of interest."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from refprior.display.numbers import format_number
from refprior.display.report import Report
from refprior.inference.joint import JointPosterior
from refprior.paper.cells import brief
from refprior.paper.joint import joint_methods, joint_pictures, pairs_of, regions_of
from refprior.paper.page import sections
from refprior.paper.page.layout import Page, Section
from refprior.paper.page.searches import Origin
from refprior.scans.description import nuisance_priors
from refprior.scans.points import Point
from refprior.scans.provenance import package_versions

_MOST_HEADLINES = 4


def joint_page(joint: JointPosterior, origin: Origin, look: Mapping[str, Any]) -> Page:
    """Intervals, correlations, and the regions of the first pairs."""
    prior, pictures, summary = joint.engine.prior, joint_pictures(joint, look), joint.report()
    settings = {"prior": prior.name, "tolerance": joint.sampling.tolerance, "seed": joint.sampling.seed}
    settings |= origin.settings
    shown = list(joint.intervals(0.95).items())[:_MOST_HEADLINES]
    headlines = [
        (f"{name}: {own.rows()[0][0]}", " and ".join(f"[{brief(a)}, {brief(b)}]" for a, b in own.pieces))
        for name, own in shown
    ]
    pairs = []
    for number, pair in enumerate(pairs_of(joint), start=1):
        found = regions_of(joint, pair)
        tables = [Report(region.title, region.rows()) for region in found]
        if found[0].kind == "intrinsic" and all(joint[name].model.null is not None for name in pair):
            tables.append(
                Report(
                    "", [("Joint BRC", f"{format_number(joint.brc(*pair), 3)} (about 2 without a signal)")]
                )
            )
        pairs.append(
            Section(f"Regions of {pair[0]} and {pair[1]}", (), [pictures[f"regions_{number}"]], tables)
        )
    table = replace(summary, title="", notes=summary.notes[:1])
    nuisances = [own for own in nuisance_priors(joint.model, prior.is_flat) if own.name not in joint.names]
    points = [Point(name, figures=joint[name].context()) for name in joint]
    return Page(
        "Joint posterior",
        prior.title[0].upper() + prior.title[1:],
        ["A region that leaves out the null is no discovery; a search in each parameter decides that."],
        headlines,
        [
            Section("Intervals", (), [pictures["intervals"], pictures["corner"]], [table]),
            *pairs,
            sections.priors(None, nuisances),
            sections.diagnostics(points, [*origin.notes, *joint.notes]),
            sections.methods(joint_methods(joint)),
            sections.provenance(settings, package_versions(), origin.inputs),
        ],
    )
