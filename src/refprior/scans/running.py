"""Run a scan: every point on some worker, each kept as it finishes."""

import contextlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from refprior.engines.protocol import Sampling
from refprior.engines.select import PriorLike
from refprior.errors import InputError, RefpriorError, RefpriorWarning, as_own
from refprior.inference.intervals import check_credibility
from refprior.io.files import PathLike
from refprior.io.options import INTEREST_OPTIONS
from refprior.models.protocol import Model
from refprior.numerics.parallel import available_cores
from refprior.numerics.progress import Job, Progress
from refprior.numerics.spreading import spread
from refprior.scans.analysis import Analysis, Cores, analyse_point
from refprior.scans.exclusion import with_exclusion
from refprior.scans.fingerprints import fingerprint
from refprior.scans.folder import ScanFolder, as_stored
from refprior.scans.grids import Grid, grid_of
from refprior.scans.locking import claimed, taking_turns
from refprior.scans.points import Point
from refprior.scans.provenance import package_versions
from refprior.scans.quantities import check_convertible, laws_of, with_quantity
from refprior.scans.quoted import interest_of
from refprior.scans.results import Scan
from refprior.scans.theory import NOT_PROPORTIONAL, TheoryLike, check_theory, with_theory
from refprior.studies.limits import check_cls, is_blind
from refprior.studies.populations import EnsembleName

# Of a scan's time, where the look-elsewhere effect follows.
_SHARE_OF_POINTS = 0.7
_MOST_THREADS = 4


def scan(
    *sources: Any,
    prior: PriorLike = "method1",
    credibility: float = 0.95,
    expected: bool = False,
    cls: bool = False,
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
    cls
        Add the asymptotic CLs limits, observed and expected, for comparison.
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
        wildcards), ``labels`` (other names for the coordinates) and the options of `load`. ``quantity`` is
        a `Measurand` or its text, for limits in a unit of your own where there is no theory.

    Examples
    --------
    >>> import refprior as rp
    >>> def model_at(mass):
    ...     return rp.CountingModel(signal=1e6 / mass**2, background=rp.Gamma(3, 0.5))
    >>> result = rp.scan(model_at, values={"mass": [300, 400, 500]}, observed=4)
    >>> result.column("upper_limit").round(2)
    array([0.54, 0.96, 1.5 ])
    """
    bands = {"ensemble": ensemble, "blind": blind, "toys": toys}
    if not (expected or blind) and (ensemble or toys):
        raise InputError("ensemble and toys apply to expected limits; add expected=True")
    analysis = Analysis(
        prior, credibility, tolerance, seed, bands if expected or blind else None, significance, cls
    )
    if theory is not None and grid.get("quantity") is not None:
        raise InputError("theory and quantity both say what the strength stands for; leave one out")
    elsewhere = look_elsewhere if isinstance(look_elsewhere, Mapping) else {} if look_elsewhere else None
    points, selected = grid_of(sources, **grid), bool(grid.get("points"))
    result = run_scan(
        points, analysis, elsewhere, theory, output, workers, executor, progress, selected=selected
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
    redrawn: bool = False,
    selected: bool = False,
    finish: Callable[[Scan], None] | None = None,
) -> Scan:
    """`scan`, of a grid that is already read. What would fail at every point is refused first.

    ``finish`` is called with the result while the scan still holds ``output``, and ``redrawn`` says that it
    writes the paper's files there. A scan of ``selected`` points may share the folder with scans of others.
    """
    check_credibility(analysis.credibility)
    Sampling(analysis.tolerance, analysis.seed)
    check_cls(analysis.cls, analysis.expected)
    if is_blind(analysis.expected) and elsewhere is not None:
        raise InputError("a blind scan has no observed excess; leave the look-elsewhere effect out")
    if (theory is not None or grid.quantity) and not grid.changes.keys().isdisjoint(INTEREST_OPTIONS):
        _check_convertible(next(iter(grid.values()))[0], theory)
    if theory is not None:
        check_theory(theory, grid.labels, grid.coordinates)
    elif grid.quantity:
        laws_of(grid.quantity, grid.coordinates.values())
    settings, versions = {**analysis.settings(prior_text), **grid.changes}, package_versions()
    part = list(grid) if selected and not redrawn else None
    with contextlib.nullcontext() if output is None else claimed(output, settings, part):
        folder = None if output is None else ScanFolder(output, {"settings": settings, "versions": versions})
        job = Job(progress)
        first = job.step(1.0 if elsewhere is None else _SHARE_OF_POINTS)
        points, notes = _points(grid, analysis, folder, workers, executor, first)
        if "x1" in grid.labels:
            notes.append(
                "The points' names don't say what their numbers are; name them with --label (labels=)."
            )
        result = Scan(
            grid.labels, points, settings, versions, grid.inputs, {"input": {"notes": notes}} if notes else {}
        )

        def concluded(own: Scan, earlier: Mapping[str, Any], name: str = "") -> Scan:
            own = replace(own, findings={**own.findings, **interest_of(own.points)})
            if theory is not None:
                own = with_theory(own, theory)
            else:
                own = with_quantity(own, grid.quantity) if grid.quantity else with_exclusion(own)
            if elsewhere is None:
                return own
            spreading = {"workers": workers, "executor": executor, "progress": job.step(0.9 if name else 1.0)}
            options = {"prior": analysis.prior, "seed": analysis.seed, **elsewhere}
            finding = _elsewhere(grid.of(name) if name else grid, own.points, options, spreading, earlier)
            # A paper asks for everything that the model allows.
            if redrawn and any(point.figures.get("model", {}).get("interests") for point in own.points):
                finding = {key: value for key, value in finding.items() if key != "error"}
            return replace(own, findings={**own.findings, "look_elsewhere": finding})

        earlier = folder.earlier if folder else {}
        if names := result.parameters:
            bare, before = replace(result, findings={}), earlier.get("pois", {})
            each = {name: concluded(bare.of(name), before.get(name, {}), name).findings for name in names}
            result = replace(result, findings={**result.findings, "pois": each})
        else:
            result = concluded(result, earlier)
        if folder and output is not None:
            with taking_turns(output):
                folder.write_scan(result, redrawn)
        if finish:
            finish(result)
    return result


def _check_convertible(model: Model, theory: TheoryLike | None) -> None:
    if theory is None:
        check_convertible(model)
    elif model.parameters_of_interest:
        raise InputError(NOT_PROPORTIONAL)


def _points(
    grid: Grid,
    analysis: Analysis,
    folder: ScanFolder | None,
    workers: int | None,
    executor: Any,
    progress: Progress | None,
) -> tuple[tuple[Point, ...], list[str]]:
    """The points, and what was assumed in reading them."""
    names = list(grid)
    stored = [(folder.stored(name) if folder else None) or Point(name) for name in names]
    if executor is not None:
        cores = Cores(1, 1)
    elif len(names) == 1:
        cores = Cores(workers, workers)
    else:
        # Workers share out the points. Threads let a slow one use the cores that the others leave.
        cores = Cores(min(workers or available_cores(), _MOST_THREADS), 1)
    tasks = [
        partial(analyse_point, grid.loaders[name], analysis, _final_digest(kept), cores)
        for name, kept in zip(names, stored, strict=True)
    ]
    points: dict[str, Point] = {}
    notes: dict[str, Sequence[str]] = {}
    with contextlib.closing(spread(tasks, workers, executor)) as outcomes:
        for position, outcome in outcomes:
            name, kept = names[position], stored[position]
            if isinstance(outcome, Exception):
                point = Point(name, grid.coordinates[name], failure=as_own(outcome))
            else:
                figures, digest, notes[name] = outcome
                point = Point(name, grid.coordinates[name], figures or kept.figures, digest=digest)
            if folder and point != kept:
                folder.write_point(point)
            points[name] = point
            if progress:
                progress("Signal points", len(points) / len(names))
    every = dict.fromkeys(note for name in names for note in notes.get(name, ()))
    return tuple(points[name] for name in names), list(every)


def _final_digest(point: Point) -> str | None:
    """A point of which part failed is tried again, like one that failed whole."""
    return None if "missing" in point.figures else point.digest


def _elsewhere(
    grid: Grid,
    points: Sequence[Point],
    options: dict[str, Any],
    spreading: Mapping[str, Any],
    earlier: Mapping[str, Mapping[str, Any]],
) -> Mapping[str, Any]:
    from refprior.studies.elsewhere import look_elsewhere

    digests = {point.name: point.digest for point in points}
    # The name keeps a resumed scan from reusing what an earlier statistic gave.
    digest = fingerprint(digests, options, "profile likelihood ratio") if all(digests.values()) else None
    if digest is not None and earlier.get("look_elsewhere", {}).get("digest") == digest:
        return earlier["look_elsewhere"]
    try:
        return {**as_stored(look_elsewhere(grid, **options, **spreading).as_dict()), "digest": digest}
    except RefpriorError as error:
        return {"error": str(error), "notes": [f"There is no global significance: {error}."]}
