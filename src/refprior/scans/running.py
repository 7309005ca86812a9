"""Run a scan: every point on some worker, each kept as it finishes."""

import contextlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from refprior.engines.protocol import Sampling
from refprior.engines.select import PriorLike, as_prior
from refprior.errors import InputError, RefpriorError, RefpriorWarning, as_own
from refprior.inference.intervals import check_credibility
from refprior.io.files import PathLike
from refprior.models.protocol import Model
from refprior.numerics.spreading import spread
from refprior.scans.description import model_summary
from refprior.scans.exclusion import with_exclusion
from refprior.scans.fingerprints import fingerprint
from refprior.scans.folder import ScanFolder, as_stored
from refprior.scans.grids import Grid, Loader, grid_of
from refprior.scans.points import Point
from refprior.scans.provenance import package_versions
from refprior.scans.results import Scan
from refprior.scans.theory import TheoryLike, check_theory, with_theory
from refprior.studies.limits import is_blind, limits_of
from refprior.studies.populations import EnsembleName

Progress = Callable[[str, float], None]


@dataclass(frozen=True)
class Analysis:
    """What is computed at each point. ``expected`` holds the keywords of `expected_limits`, or is None."""

    prior: PriorLike
    credibility: float
    tolerance: float
    seed: int
    expected: dict[str, Any] | None
    significance: bool

    def settings(self, prior_text: str | None) -> dict[str, Any]:
        """These choices as a scan stores them."""
        name = as_prior(self.prior).name
        return {
            "prior": name,
            "prior_text": prior_text or name,
            **{key: getattr(self, key) for key in ("credibility", "tolerance", "seed", "significance")},
            "expected": self.expected is not None,
            **(self.expected or {}),
        }

    def figures(self, model: Model, observed: Any, workers: int | None) -> dict[str, Any]:
        """The JSON keys of one point."""
        sampling: dict[str, Any] = {"tolerance": self.tolerance, "seed": self.seed, "workers": workers}
        limits = limits_of(model, observed, self.prior, self.credibility, self.expected, **sampling)
        figures = limits.as_dict()
        if self.significance and limits.observed is not None:
            from refprior.inference.evidence import significance_of

            evidence = significance_of(limits.observed.posterior).as_dict()
            notes = list(dict.fromkeys([*figures["notes"], *evidence["notes"]]))
            figures = {**evidence, **figures, "notes": notes}
        return {**figures, "model": model_summary(model)}


def scan(
    *sources: Any,
    prior: PriorLike = "method1",
    credibility: float = 0.95,
    expected: bool = False,
    significance: bool = False,
    look_elsewhere: bool | Mapping[str, Any] = False,
    theory: TheoryLike | None = None,
    output: PathLike | None = None,
    ensemble: EnsembleName | None = None,
    blind: bool = False,
    toys: int | None = None,
    tolerance: float = 0.005,
    seed: int = 0,
    workers: int | None = None,
    executor: Any = None,
    progress: Progress | None = None,
    **grid: Any,
) -> Scan:
    """Limits, and on request bands and significances, at every point of a grid of signals.

    A point that fails doesn't stop the others: it is listed in `Scan.failures`, with a warning.

    Parameters
    ----------
    *sources
        The files, or a function that takes a point's values by keyword and returns ``(model, observed)``.
    expected
        Add the limits expected without a signal. ``ensemble``, ``blind`` and ``toys`` are as in
        `expected_limits`.
    significance
        Add the local significances.
    look_elsewhere
        Add the global significance of the largest excess. A dictionary gives keywords of `look_elsewhere`.
    theory
        Cross sections, which turn strengths into cross-section limits; see `Theory`.
    output
        A folder in which each point is kept as it finishes. Run again, the scan computes only the points
        that are missing, or whose input or settings changed.
    workers
        Local processes; one for each core by default. The numbers don't depend on how work is spread.
    executor
        Any `concurrent.futures.Executor`, or a Dask client, in place of local processes.
    **grid
        ``patchset`` (a path), ``masses`` (numbers), ``signals`` (columns of a table, with wildcards) or,
        for a function, ``values`` (a list of dictionaries, or a dictionary of lists whose every combination
        is a point) and ``observed`` (if it returns only the model). Also ``points`` (names to keep, with
        wildcards), ``labels`` (other names for the coordinates) and the options of `load`.

    Examples
    --------
    >>> import refprior as rp
    >>> def model_at(mass):
    ...     return rp.CountingModel(signal=1e6 / mass**2, background=rp.Gamma(3, 0.5))
    >>> result = rp.scan(model_at, values={"mass": [300, 400, 500]}, observed=4)
    >>> result.column("upper_limit").round(2)
    array([0.49, 0.87, 1.36])
    """
    bands = {"ensemble": ensemble, "blind": blind, "toys": toys}
    if not (expected or blind) and (ensemble or toys):
        raise InputError("ensemble and toys apply to expected limits; add expected=True")
    analysis = Analysis(
        prior, credibility, tolerance, seed, bands if expected or blind else None, significance
    )
    elsewhere = look_elsewhere if isinstance(look_elsewhere, Mapping) else {} if look_elsewhere else None
    result = run_scan(
        grid_of(sources, **grid), analysis, elsewhere, theory, output, workers, executor, progress
    )
    if faults := result.faults():
        warnings.warn(f"part of the scan failed: {'; '.join(faults[:3])}", RefpriorWarning, stacklevel=2)
    return result


def run_scan(
    grid: Grid,
    analysis: Analysis,
    elsewhere: Mapping[str, Any] | None = None,
    theory: TheoryLike | None = None,
    output: PathLike | None = None,
    workers: int | None = None,
    executor: Any = None,
    progress: Progress | None = None,
    prior_text: str | None = None,
) -> Scan:
    """`scan`, of a grid that is already read. What would fail at every point is refused first."""
    check_credibility(analysis.credibility)
    Sampling(analysis.tolerance, analysis.seed)
    if is_blind(analysis.expected) and elsewhere is not None:
        raise InputError("a blind scan has no observed excess; leave the look-elsewhere effect out")
    if theory is not None:
        check_theory(theory, grid.labels, grid.coordinates)
    settings, versions = analysis.settings(prior_text), package_versions()
    folder = None if output is None else ScanFolder(output, {"settings": settings, "versions": versions})

    points = _points(grid, analysis, folder, workers, executor, progress)
    result = Scan(grid.labels, points, settings, versions, grid.inputs)
    result = with_exclusion(result) if theory is None else with_theory(result, theory)
    if elsewhere is not None:
        spreading = {"workers": workers, "executor": executor, "progress": progress}
        options = {"prior": analysis.prior, "seed": analysis.seed, **elsewhere}
        finding = _elsewhere(grid, points, options, spreading, folder.earlier if folder else {})
        result = replace(result, findings={**result.findings, "look_elsewhere": finding})
    if folder:
        folder.write_scan(result)
    return result


def _points(
    grid: Grid,
    analysis: Analysis,
    folder: ScanFolder | None,
    workers: int | None,
    executor: Any,
    progress: Progress | None,
) -> tuple[Point, ...]:
    names = list(grid)
    stored = [folder.stored(name) if folder else None for name in names]
    # The workers share out the points, unless there is only one.
    threads = workers if len(names) == 1 and executor is None else 1
    tasks = [
        partial(_compute, grid.loaders[name], analysis, kept and kept.digest, threads)
        for name, kept in zip(names, stored, strict=True)
    ]
    points: dict[str, Point] = {}
    with contextlib.closing(spread(tasks, workers, executor)) as outcomes:
        for position, outcome in outcomes:
            name, kept = names[position], stored[position]
            if isinstance(outcome, Exception):
                point = Point(name, grid.coordinates[name], failure=as_own(outcome))
            elif outcome is None and kept is not None:
                point = replace(kept, values=grid.coordinates[name])
            else:
                point = Point(name, grid.coordinates[name], outcome[0], digest=outcome[1])
            if folder and (outcome is not None or point != kept):
                folder.write_point(point)
            points[name] = point
            if progress:
                progress("Signal points", len(points) / len(names))
    return tuple(points[name] for name in names)


def _compute(
    load: Loader, analysis: Analysis, known: str | None, threads: int | None
) -> tuple[dict[str, Any], str | None] | None:
    """A point's figures and their digest, or None if that is the known one."""
    model, observed = load()
    if observed is not None:
        observed = model.validate(observed)
    elif not is_blind(analysis.expected):
        raise InputError("there are no observed data; give them, or make the scan blind")
    digest = fingerprint(model, observed, _probe(model, observed), analysis, package_versions()["refprior"])
    if digest is not None and digest == known:
        return None
    return as_stored(analysis.figures(model, observed, threads)), digest


def _probe(model: Model, observed: Any) -> Sequence[str]:
    """A few values of the likelihood, since a user's function may read files that no digest sees."""
    from refprior.models.custom import CustomModel

    if not isinstance(model, CustomModel) or observed is None:
        return ()
    low, high = model.support
    strengths = [x for x in (low + 0.7, high - 0.7, (low + high) / 2, 0.7, -0.7) if low < x < high]
    with np.errstate(all="ignore"), contextlib.suppress(RefpriorError):
        return [f"{model.log_likelihood(observed, x, model.central_nuisances()):.10g}" for x in strengths]
    return ()


def _elsewhere(
    grid: Grid,
    points: Sequence[Point],
    options: dict[str, Any],
    spreading: Mapping[str, Any],
    earlier: Mapping[str, Mapping[str, Any]],
) -> Mapping[str, Any]:
    from refprior.studies.elsewhere import look_elsewhere

    digests = {point.name: point.digest for point in points}
    digest = fingerprint(digests, options) if all(digests.values()) else None
    if digest is not None and earlier.get("look_elsewhere", {}).get("digest") == digest:
        return earlier["look_elsewhere"]
    try:
        return {**as_stored(look_elsewhere(grid, **options, **spreading).as_dict()), "digest": digest}
    except RefpriorError as error:
        return {"error": str(error), "summary": f"There is no global significance: {error}."}
