"""Write the report on any result."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from refprior.display.writing import write_atomically
from refprior.errors import InputError
from refprior.inference.decision import Search
from refprior.inference.fit import FitSummary
from refprior.inference.joint import JointPosterior
from refprior.io.files import PathLike
from refprior.io.measurands import Measurand, chosen_quantity
from refprior.paper.page.joint import joint_page
from refprior.paper.page.layout import Page
from refprior.paper.page.scans import scan_page
from refprior.paper.page.searches import Origin, fit_page, point_of, regions_page, sampling_of, search_page
from refprior.paper.pictures import pictures_of
from refprior.scans.listing import report_of
from refprior.scans.provenance import file_digests
from refprior.scans.quantities import Conversion
from refprior.scans.results import Scan


def write_report(
    result: Search | Mapping[str, Search] | Scan | FitSummary | JointPosterior,
    path: PathLike,
    *,
    title: str | None = None,
    inputs: Iterable[PathLike] = (),
    cls: bool = False,
    groups: Mapping[str, Any] | None = None,
    quantity: Measurand | str | None = None,
    **look: Any,
) -> None:
    """Write one HTML page with the result, plots, priors, diagnostics, provenance and a methods paragraph.

    Parameters
    ----------
    result
        A search, a dictionary of searches by region, a scan, a fit, or a joint posterior.
    inputs
        The files of a search, whose digests the page then records. A scan has its own.
    cls, groups, quantity
        For one search: add the CLs limits, break the uncertainty down as `FitSummary.breakdown` does, and
        quote the limits in a `Measurand` too.
    **look
        ``style``, ``experiment`` and ``caption`` of the figures.
    """
    origin = Origin(inputs=file_digests([inputs] if isinstance(inputs, str) else inputs))
    if (cls or groups or quantity) and not isinstance(result, Search):
        raise InputError("cls, groups and quantity apply to the report on one search; leave them out")
    if isinstance(result, Scan):
        page = scan_page(result, pictures_of(result, **look))
    elif isinstance(result, FitSummary):
        page = fit_page(result, origin, look)
    elif isinstance(result, JointPosterior):
        page = joint_page(result, origin, look)
    elif isinstance(result, Search):
        chosen = chosen_quantity(quantity, ())
        conversion = Conversion(chosen, chosen.at({})) if chosen else None
        page = search_page(result, origin, look, cls, groups, conversion)
    elif isinstance(result, Mapping) and result and all(isinstance(s, Search) for s in result.values()):
        page = _several(result, origin, look)
    else:
        raise InputError(
            f"there is no report on a {type(result).__name__}; give a search, several, a scan or a fit, "
            "or a joint posterior"
        )
    write_page(page, path, title)


def write_page(page: Page, path: PathLike, title: str | None = None) -> None:
    """Write a page, under the user's title if there is one."""
    write_atomically(path, replace(page, title=title or page.title).html())


def _several(searches: Mapping[str, Search], origin: Origin, look: Mapping[str, Any]) -> Page:
    points = [point_of(str(name), search) for name, search in searches.items()]
    for key in ("prior", "limit_credibility"):
        if len({point.figures[key] for point in points}) > 1:
            raise InputError(f"the searches differ in their {key.replace('_', ' ')}; write a report on each")
    verdicts = [f"{point.name}: {point.figures['verdict']}" for point in points if point.notable]
    conclusion = (
        " ".join(verdicts) or "No region gives a discovery claim."
    ) + " The significances are local."
    listing = report_of("", points, {"Region": [point.name for point in points]}, conclusion)
    posteriors = [search.posterior for search in searches.values()]
    origin = replace(origin, settings=sampling_of(posteriors[0]))
    return regions_page(listing, points, [posterior.model for posterior in posteriors], origin, look)
