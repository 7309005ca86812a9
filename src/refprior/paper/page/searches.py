"""The report on one search, or on several regions that are each a search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from refprior.display.numbers import format_credibility, interval_digits, with_uncertainty
from refprior.display.report import Report
from refprior.engines.protocol import PRIOR_TITLES
from refprior.inference.decision import Search
from refprior.inference.fit import FitSummary
from refprior.inference.posteriors import Posterior
from refprior.inference.views import plot_posterior
from refprior.models.protocol import Model
from refprior.paper.cells import brief
from refprior.paper.methods import methods_paragraph
from refprior.paper.page import sections
from refprior.paper.page.data import data_section, fit_section
from refprior.paper.page.layout import Page, Section
from refprior.paper.pictures import picture_of, rows_picture
from refprior.scans.description import model_summary, nuisance_priors
from refprior.scans.points import Point
from refprior.scans.provenance import package_versions
from refprior.scans.quantities import Conversion
from refprior.studies.limits import CLS_CAVEAT, cls_limits_of


@dataclass(frozen=True)
class Origin:
    """What a search does not record itself: how its input was read, and the files' digests."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()


def point_of(name: str, search: Search) -> Point:
    """A search as one analysis among many."""
    return Point(name, figures={**search.as_dict(), "interval_kind": search.interval.kind})


def sampling_of(posterior: Posterior) -> dict[str, Any]:
    """The settings that only the posterior knows."""
    return {"tolerance": posterior.sampling.tolerance, "seed": posterior.sampling.seed}


def search_page(
    search: Search,
    origin: Origin,
    look: Mapping[str, Any],
    cls: bool = False,
    groups: Mapping[str, Any] | None = None,
    conversion: Conversion | None = None,
) -> Page:
    """The report on one search; on request with CLs, a breakdown by group, and the limits in a quantity."""
    post, evidence, report = search.posterior, search.significance, search.report()
    (point,) = points = _with_models([point_of("", search)], [post.model])
    settings = {**_settings(point), **sampling_of(post), **origin.settings}
    significances = {"Significance Z_PP": evidence.z_pp, "Asymptotic Z_profile": evidence.z_profile}
    # A narrow interval needs more digits to tell its ends apart.
    low, high = search.interval
    digits = interval_digits(low, high)
    ends = " and ".join(f"[{brief(a, digits)}, {brief(b, digits)}]" for a, b in search.interval.pieces)
    name, limits = post.model.parameter, {"lower": search.lower_limit, "upper": search.upper_limit}
    headlines = [
        *((label, brief(z)) for label, z in significances.items() if z is not None),
        *(
            (f"{format_credibility(search.limit_credibility)} {side} limit", brief(end, digits))
            for side, end in limits.items()
            if end is not None
        ),
        (search.interval.rows()[0][0], ends),
        (f"BRC: {evidence.scale} evidence", brief(evidence.brc)),
    ]
    caption = "The strength's posterior, with its prior, the upper limit and, for an excess, the interval."
    caption = f"The posterior of {name}, with its prior, limits and interval." if name else caption
    picture = picture_of(caption, plot_posterior(post, None, search.interval, search.limit_credibility))
    notes = [*origin.notes, *(note for note in report.notes if not note.startswith("Convergence:"))]
    rows, figures, level = search.rows(), point.figures, search.limit_credibility
    if cls:
        profiled = cls_limits_of(post.model, post.given, level)
        rows, figures = rows + profiled.rows(), {**figures, **profiled.as_dict()}
        notes.append(CLS_CAVEAT)
    if conversion:
        rows += (converted := conversion.named_rows(figures, level))
        limit, unit = conversion.law.limit(search.upper_limit), conversion.quantity.unit
        headlines.insert(-2, (converted[0][0], f"{brief(limit, digits)} {unit}".rstrip()))
        notes.append(conversion.note)
    return Page(
        f"Search in {name}" if name else "Search for a signal",
        f"{_prior_title(settings)}, {evidence.loss} loss",
        [search.verdict],
        headlines,
        [
            Section("Result", pictures=[picture], tables=[Report("", rows)], style="beside"),
            data_section(post, look, groups),
            sections.priors(settings, nuisance_priors(post.model, settings["prior"] == "flat"), name),
            sections.diagnostics(points, notes),
            sections.methods(methods_paragraph([point.figures], settings, package_versions())),
            sections.provenance(settings, package_versions(), origin.inputs),
        ],
    )


def fit_page(fit: FitSummary, origin: Origin, look: Mapping[str, Any]) -> Page:
    """The report on a fit alone, with or without a signal."""
    settings = {"prior": fit.engine.prior.name, "seed": fit.sampling.seed, **origin.settings}
    name = fit.engine.model.parameter
    nuisances = nuisance_priors(fit.engine.model, settings["prior"] == "flat")
    headlines = [(name or "Signal strength", with_uncertainty(*fit.strength))] if fit.strength else []
    headlines += [] if fit.p_value is None else [("Posterior-predictive p-value", brief(fit.p_value))]
    return Page(
        "Fit of signal and background" if fit.posterior else "Background-only fit",
        _prior_title(settings)
        if fit.posterior
        else f"{name or 'The signal strength'} is held at its null value",
        [fit.conclusion],
        headlines,
        [
            replace(
                fit_section(fit, look), paragraphs=(), notes=[n for n in origin.notes if n not in fit.notes]
            ),
            sections.priors(settings if fit.posterior else None, nuisances, name),
            sections.provenance(settings, package_versions(), origin.inputs),
        ],
    )


def regions_page(
    listing: Report,
    points: Sequence[Point],
    models: Sequence[Model],
    origin: Origin,
    look: Mapping[str, Any],
    overall: Mapping[str, Any] | None = None,
) -> Page:
    """The report on regions that are each a search. ``overall`` is their global significance."""
    points = _with_models(points, models)
    done = [point for point in points if not point.failure]
    settings = {**_settings(done[0]), **origin.settings}
    nuisances = [
        prior._replace(name=f"{point.name}: {prior.name.removesuffix(f'[{point.name}]')}")
        for point, model in zip(points, models, strict=True)
        for prior in nuisance_priors(model, settings["prior"] == "flat")
    ]
    headlines = [
        ("Regions", f"{len(points)}"),
        ("Discovery claims", f"{sum(point.figures['discovery'] for point in done)}"),
        *sections.excess_headlines(points, overall),
    ]
    findings = {"look_elsewhere": overall} if overall else {}
    paragraph = methods_paragraph([point.figures for point in done], settings, package_versions(), findings)
    picture = rows_picture(points, "The interval, the estimate and the upper limit in each region.", look)
    table = replace(listing, title="Each region as a search of its own", conclusion="", notes=())
    return Page(
        "Searches in several regions",
        _prior_title(settings),
        [listing.conclusion],
        headlines,
        [
            sections.failures(points, "region"),
            Section("Results", pictures=[picture], tables=[table]),
            sections.priors(settings, nuisances),
            sections.diagnostics(done, [*origin.notes, *listing.notes]),
            sections.methods(f"Each region is analysed by itself. {paragraph}"),
            sections.provenance(settings, package_versions(), origin.inputs),
        ],
    )


def _prior_title(settings: Mapping[str, Any]) -> str:
    title = PRIOR_TITLES[settings["prior"]]
    return title[0].upper() + title[1:]


def _with_models(points: Sequence[Point], models: Sequence[Model]) -> list[Point]:
    return [
        point if point.failure else replace(point, figures={**point.figures, "model": model_summary(model)})
        for point, model in zip(points, models, strict=True)
    ]


def _settings(point: Point) -> dict[str, Any]:
    keys = ("interval_credibility", "discovery_credibility", "discovery_rule", "loss")
    figures = point.figures
    return {"prior": figures["prior"], "credibility": figures["limit_credibility"]} | {
        k: figures.get(k) for k in keys
    }
