"""Where the data put the strength, before any prior is simulated."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from refprior.engines.custom.extrapolation import ReliableRange, find_reliable_range
from refprior.engines.custom.likelihood import Likelihood, central_rows
from refprior.engines.custom.modes import Landscape, explore
from refprior.engines.custom.narrow import MOST_CELLS, Line
from refprior.engines.custom.peaks import Peak, Scan
from refprior.engines.custom.trials import Section, Stream
from refprior.errors import ComputationError, InputError
from refprior.models.custom import CustomModel, describe_call
from refprior.models.datasets import numbers_in
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.axis import Unbounded


@dataclass(frozen=True)
class Survey:
    """The likelihood of one data set, with the nuisances at their medians.

    Attributes
    ----------
    support
        The strengths at which the data are possible.
    """

    likelihood: Likelihood
    observed: Any
    reliable: ReliableRange
    scan: Scan
    peaks: list[Peak]
    support: tuple[float, float]

    def log_likelihood(self, strengths: Floats) -> Floats:
        """A failure of the user's function raises near the posterior, and counts as zero far from it."""
        model = self.likelihood.model
        added, strengths = self.reliable.continuation(strengths), self.reliable.clip(strengths)
        rows = central_rows(model, strengths)
        logs = self.likelihood(self.observed, strengths, rows, strict=False)
        if (failed := np.isnan(logs)).any():
            matters = failed & (self.scan.matters(strengths, self.peaks[0]) | (strengths == model.null))
            logs[failed] = -math.inf
            logs[matters] = self.likelihood(self.observed, strengths[matters], rows[matters])
        return logs + added

    @functools.cached_property
    def landscape(self) -> Landscape:
        """The peaks with the nuisances set free."""
        axis = axis_for(self.likelihood.model.support, self.peaks[0])
        return explore(
            self.likelihood, self.observed, axis, seeds_on(axis, self.peaks)[0], self.reliable.ends
        )

    def noise(self) -> float:
        """The rounding error of the log-likelihood."""
        top = self.peaks[0]
        direction = 1 if top.strength - self.support[0] < self.support[1] - top.strength else -1
        logs = self.log_likelihood(top.strength + direction * 1e-5 * top.width * np.arange(1, 12))
        with np.errstate(invalid="ignore"):
            return float(np.nan_to_num(np.median(abs(np.diff(logs, 3))), posinf=0.0))


def survey(likelihood: Likelihood, observed: Any) -> Survey:
    """Scan the whole support."""
    model, numbers = likelihood.model, numbers_in(observed)

    def lenient(strengths: Floats) -> Floats:
        return likelihood(observed, strengths, central_rows(model, strengths), strict=False)

    # Masses and end points lie among the data themselves.
    hints = np.sort(numbers) if numbers.size <= 2000 else np.quantile(numbers, np.linspace(0, 1, 101))
    if numbers.size:
        hints = np.append(hints, [numbers.mean(), (hints[0] + hints[-1]) / 2])
    reliable = find_reliable_range(
        lenient, model.support, np.concatenate([hints[-2:], model.guess, [model.typical]])
    )
    scan = Scan(
        lambda x: lenient(reliable.clip(x)) + reliable.continuation(x),
        model.support,
        np.append(hints, model.guess),
    )
    if not scan.found:
        typical = np.array([model.typical])
        row = model.priors_at(model.typical).medians
        likelihood(observed, typical, row)
        for statistic in (np.min, np.max) if numbers.size else ():
            scan.add(_near_match(Section(likelihood, row), statistic, float(statistic(numbers))))
        if not scan.found:
            raise InputError(
                f"{describe_call('logpdf', model.typical, model.named(row), observed)} "
                "returned -inf, and so did "
                "every other theta tried; check the data and the support, or give guess= a possible theta"
                + ("; the data must be possible at the nuisances' medians" if model.nuisance_names else "")
            )
    if model.nuisance_names and np.nanmax(scan.values) < -1e12:
        raise InputError(
            f"logpdf is at most {np.nanmax(scan.values):.3g} at the nuisances' medians, so rounding hides "
            "how it depends on theta; check the data, and centre the nuisances' priors nearer to them"
        )
    known = np.append(numbers if numbers.size <= 2000 else [], model.guess)
    _look_for_narrow_peaks(likelihood, scan, known)
    found = Survey(likelihood, observed, reliable, scan, peaks_of(scan, model), scan.support())
    failed = scan.points[np.isnan(scan.values)]
    found.log_likelihood(failed[np.argsort(abs(failed - found.peaks[0].strength))])
    return found


def _look_for_narrow_peaks(likelihood: Likelihood, scan: Scan, known: Floats) -> None:
    """Scan a finite support in steps of the peaks' width, unless they stand at values already tried."""
    (low, high), best = likelihood.model.support, scan.best
    if math.isinf(unit := (high - low) / 10):
        return
    inside = low + 1e-9 * unit, high - 1e-9 * unit
    through = np.append(best, central_rows(likelihood.model, np.array([best])))
    line = Line(likelihood, through, 0, lambda places: np.clip(low + (places + 5) * unit, *inside))
    if not line.floor(place := (best - low) / unit - 5):
        return
    step = unit * line.step(place)
    scan.add(beside := best + step * np.array([-30, 30]))
    rise = np.nanmax(scan.values) - scan.values[np.isin(scan.points, beside)].max(initial=-math.inf)
    if rise > 0.3 and (abs(known - best) < 3 * step).any():
        return
    if (edges := line.edges()) is None:
        raise ComputationError(
            f"the likelihood's peaks in theta are too narrow to be found in {MOST_CELLS:,} steps; narrow "
            "the support, or list the places where they can stand in guess="
        )
    for part in np.array_split(edges, 1 + len(edges) // 4096):
        scan.add(part)


def peaks_of(scan: Scan, model: CustomModel) -> list[Peak]:
    """The peaks that can hold a share of the posterior. A flat function gets a nominal one."""
    peaks = [peak for peak in scan.peaks() if math.isfinite(peak.width)]
    if not peaks:
        axis = Unbounded(*model.support)
        return [Peak(model.typical, float(np.exp(axis.log_slope(axis.position(model.typical)))), 0.0)]
    # Nuisances can make up for a poor fit at their medians.
    spare = 4 if model.nuisance_names else 0
    return peaks[:spare] + within(peaks, 60)[spare:]


def weighted_peaks(log_density: Curve, support: tuple[float, float], near: list[Peak]) -> list[Peak]:
    """The peaks of a density's weight, looked for around known ones too."""
    axis = axis_for(support, near[0])
    hints = np.array([p.strength + p.width * k for p in near for k in (-2, -1, 0, 1, 2)])
    scan = Scan(lambda x: log_density(x) + axis.log_slope(axis.position(x)), support, hints)
    peaks = [peak for peak in scan.peaks() if math.isfinite(peak.width)] if scan.found else []
    return within(peaks, 60) or near


def axis_for(support: tuple[float, float], peak: Peak) -> Unbounded:
    """An axis for fits. Its scale is coarsely rounded, so that similar data sets share nodes."""
    return Unbounded(*support, scale=8.0 ** round(math.log(peak.width, 8)))


def within(peaks: list[Peak], depth: float) -> list[Peak]:
    """The peaks that are at most so far below the first."""
    return [peak for peak in peaks if peak.height >= peaks[0].height - depth]


def seeds_on(axis: Unbounded, peaks: list[Peak]) -> list[tuple[float, float]]:
    """The position and width of each peak. One that leans on an end is moved inside."""
    seeds = []
    for peak in peaks:
        margin = min(peak.width, axis.high - axis.low) / 2
        position = float(axis.position(min(max(peak.strength, axis.low + margin), axis.high - margin)))
        seeds.append((position, peak.width / float(np.exp(axis.log_slope(position)))))
    return seeds


def _near_match(section: Section, statistic: Callable[[Floats], Any], target: float) -> Floats:
    """Strengths around the one whose simulated data match a statistic of the observed."""
    axis = Unbounded(*section.likelihood.model.support, scale=1.0)

    def exceeds(position: float) -> bool:
        data = section.simulate(float(section.axis.position(axis.value(position))), range(1), Stream(0))
        if not 0 < (numbers := numbers_in(data)).size < 1e6:
            raise InputError("no usable data")
        return bool(statistic(numbers) > target)

    for direction in (1, -1):
        try:
            start = exceeds(0.0)
            far = next(direction * k for k in range(1, 200) if exceeds(direction * k) != start)
        except (InputError, StopIteration):
            continue
        inside, outside = float(far - direction), float(far)
        for _ in range(50):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if exceeds(middle) == start else (inside, middle)
        offsets = np.geomspace(1e-13, 1, 600)
        return axis.value(inside + np.concatenate([-offsets, offsets]))
    return np.empty(0)
