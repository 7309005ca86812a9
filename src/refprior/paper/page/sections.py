"""The sections that every kind of report has."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from refprior.display.report import Report
from refprior.paper.cells import brief
from refprior.paper.methods import cited, strength_prior, subject_of
from refprior.paper.page.layout import Section
from refprior.scans.description import NuisanceDescription
from refprior.scans.points import Point, parameter_of

# Each diagnostic's title, and whether a large value is the worse.
_DIAGNOSTICS = {
    "r_hat": ("R-hat", True),
    "bulk_ess": ("Effective draws in the bulk", False),
    "tail_ess": ("Effective draws in the tails", False),
    "divergences": ("Divergent trajectories", True),
}


def excess_headlines(points: Sequence[Point], overall: Mapping[str, Any] | None) -> list[tuple[str, str]]:
    """The largest excess. With a global significance it is the local one behind that, as in the verdict."""
    if overall and "global_z" in overall:
        key, label = ("global_z", "Global Z") if overall["global_z"] > 0 else ("global_p", "Global p-value")
        return [
            (f"Largest local Z: {overall['point']}", brief(overall["local_z"])),
            (label, brief(overall[key])),
        ]
    top = max(points, key=lambda point: point.excess)
    return [(f"Largest local {top.measure}: {top.name}", brief(top.excess))] if top.excess > 0 else []


def failures(points: Sequence[Point], noun: str) -> Section:
    """The analyses that gave no result, and why."""
    rows = [(point.name, str(point.failure)) for point in points if point.failure]
    table = Report(f"{len(rows)} of {len(points)} have no result", rows, (noun.capitalize(), "Reason"))
    return Section(f"Failed {noun}s", tables=[table] * bool(rows), style="alert")


def priors(
    settings: Mapping[str, Any] | None, nuisances: Sequence[NuisanceDescription], parameter: str = ""
) -> Section:
    """The prior of each nuisance and, given the settings, the strength's."""
    counts = Counter(prior.family for prior in nuisances)
    families = ", ".join(f"{count} {family}" for family, count in counts.most_common())
    summary = f"The nuisances' priors are: {families}." if counts else "There are no nuisance parameters."
    alike: dict[tuple[str, str], list[str]] = {}
    for name, family, parameters in nuisances:
        alike.setdefault((family, parameters), []).append(name)
    rows = [(", ".join(names), *prior) for prior, names in alike.items()]
    notes = ["A ± joins the mean and the standard deviation, before any cut to a range."]
    table = Report("Nuisance parameters", rows, ("Nuisance", "Prior", "Values"), notes=notes)
    summary = f"{strength_prior(settings, subject_of(parameter))} {summary}" if settings else summary
    return Section("Priors", [summary], tables=[table] * bool(counts))


def scan_priors(settings: Mapping[str, Any], points: Sequence[Point]) -> Section:
    """The same from what a scan stores: how many nuisances have each family of prior."""
    models = [point.figures["model"]["nuisances"] for point in points if "model" in point.figures]
    rows = []
    for family in dict.fromkeys(family for model in models for family in model):
        low, high = (end(model.get(family, 0) for model in models) for end in (min, max))
        rows.append((family, f"{low}" if low == high else f"{low} to {high}"))
    absent = (
        "There are no nuisance parameters." if models else "The scan does not record its nuisances' priors."
    )
    note = "The report on a single point lists each parameter with its prior."
    table = Report("Nuisance parameters", rows, ("Prior", "Number at each point"), notes=[note])
    sentence = strength_prior(settings, subject_of(parameter_of(points)))
    return Section("Priors", [sentence if rows else f"{sentence} {absent}"], tables=[table] * bool(rows))


def diagnostics(points: Sequence[Point], notes: Sequence[str]) -> Section:
    """Numerical errors and convergence, at the worst point for each; then the assumptions and cautions."""
    rows: list[tuple[str, ...]] = []

    def add(title: str, value_of: Callable[[Point], Any], large_is_bad: bool, form: str = "") -> None:
        if known := [(value, point.name) for point in points if (value := value_of(point)) is not None]:
            value, name = (max if large_is_bad else min)(known)
            shared = len(known) > 1 and len({value for value, _ in known}) == 1
            text = f"{float(value):{form or ('.4g' if float(value) < 100 else ',.0f')}}"
            rows.append((title, text, "all" if shared else name))

    def relative(limit: Any) -> float | None:
        return limit.error / abs(limit) if limit else None

    add("Relative numerical error of the limit", lambda p: relative(p.upper_limit), True, ".2g")
    add(
        "Relative numerical error of the expected limit",
        lambda p: relative(p.expected_limits and p.expected_limits[2]),
        True,
        ".2g",
    )
    add("Toys analysed in full for the expected limits", lambda p: p.figures.get("toys"), False)
    for key in dict.fromkeys(key for point in points for key in point.figures.get("diagnostics", ())):
        title, large_is_bad = _DIAGNOSTICS.get(key, (key.replace("_", " ").capitalize(), False))
        add(title, lambda p, key=key: p.figures.get("diagnostics", {}).get(key), large_is_bad)  # type: ignore[misc]
    table = (
        Report("", rows, ("Quantity", "Worst value", "At"))
        if len(points) > 1
        else Report("", [r[:2] for r in rows])
    )
    cautions = Report("Assumptions and cautions", notes=list(dict.fromkeys(notes)))
    return Section("Diagnostics", tables=[table] * bool(rows) + [cautions] * bool(notes))


def methods(paragraph: str) -> Section:
    """The paragraph to cite, with its references."""
    return Section("Methods", [paragraph], notes=cited(paragraph), style="quote")


def provenance(
    settings: Mapping[str, Any], versions: Mapping[str, str], inputs: Mapping[str, str]
) -> Section:
    """What is needed to compute the result again."""

    def text(value: Any) -> str:
        if isinstance(value, Mapping):
            return ", ".join(name if item is None else f"{name}={item}" for name, item in value.items())
        if isinstance(value, bool):
            return "yes" if value else "no"
        return "; ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)

    chosen = {key: value for key, value in settings.items() if value is not None}
    if chosen.get("prior_text") == chosen["prior"]:
        del chosen["prior_text"]
    tables = [
        Report("Settings", [(key.replace("_", " "), text(value)) for key, value in chosen.items()]),
        Report("Versions", list(versions.items())),
        Report("Input files and their SHA-256 digests", list(inputs.items())),
    ]
    return Section("Provenance", tables=[table for table in tables if table.rows], style="record")
