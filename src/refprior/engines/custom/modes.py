"""Separate peaks of the nuisances' posterior, such as those of an unknown sign or position."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refprior.engines.custom.likelihood import Likelihood
from refprior.engines.custom.narrow import scan_nuisances
from refprior.engines.custom.peaks import Peak
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.axis import Unbounded
from refprior.numerics.batch_newton import Minima, Objective, minimise
from refprior.numerics.importance import Histogram, uniform_points
from refprior.numerics.multistart import THOROUGH, multistart
from refprior.numerics.parallel import generator
from refprior.numerics.valley import curved_valley

_SCANNED, _SUMMITS, _BLIND = 1024, 32, 16
_MOST_MODES = 300
# A peak matters unless its log mass is this far below the highest.
_NEGLIGIBLE = 12.0


@dataclass(frozen=True)
class Mode:
    """A peak in the strength, and the nuisances' coordinates there."""

    peak: Peak
    nuisances: Floats


@dataclass(frozen=True)
class Landscape:
    """The modes, the highest first, and a proposal for the nuisances in which they are narrow."""

    modes: Sequence[Mode] = ()
    histogram: Histogram | None = None


def explore(
    likelihood: Likelihood,
    observed: Any,
    axis: Unbounded,
    seed: tuple[float, float],
    reliable: tuple[float, float],
) -> Landscape:
    """Climb in the strength and the nuisances from all over their priors."""
    from scipy.spatial import KDTree
    from scipy.special import ndtri

    model, (centre, width) = likelihood.model, seed
    priors = model.sampling_priors_at(float(axis.value(centre)))

    def objective(_: Integers, points: Floats) -> Floats:
        rows = points.reshape(-1, points.shape[-1])
        positions, logs = rows[:, 0], priors.log_density(rows[:, 1:])
        if model.dependent_names:
            # These priors hold at one strength only, so the climb stays there.
            logs -= ((positions - centre) / width) ** 2 / 2
            positions = np.full(len(rows), centre)
        strengths = axis.value(positions)
        inside = (reliable[0] < strengths) & (strengths < reliable[1]) & np.isfinite(logs)
        logs[~inside] = -math.inf
        # This weight keeps a peak off an end. On the whole line it would split one that lies near zero.
        logs[inside] += 0.0 if axis.is_whole_line else axis.log_slope(positions[inside]) / 2
        logs[inside] += likelihood(observed, strengths[inside], priors.values(rows[inside, 1:]), strict=False)
        return np.where(np.isnan(logs), math.inf, -logs).reshape(points.shape[:-1])

    size = len(priors.widths)
    standard = ndtri(uniform_points(1, _SCANNED, size, 0)[0])
    scanned = np.insert(priors.positions(priors.medians) + 1.3 * standard * priors.widths, 0, centre, axis=1)
    # Simulated data show a peak only if they have a clear signal, which may lie to either side.
    clear = np.clip(axis.value(centre + np.array([-2, 2]) * min(width, 1)), *reliable)
    histogram, narrow = scan_nuisances(likelihood, observed, priors, clear) or (None, np.empty((0, size)))
    with np.errstate(all="ignore"):
        depths = objective(np.zeros(1, int), scanned[None])[0]
        neighbours = KDTree(standard).query(standard, 2 * size + 3)[1]
        summits = np.flatnonzero((depths <= depths[neighbours].min(axis=1)) & np.isfinite(depths))
        scales = np.append(min(width, 1), priors.widths)

        def settled(starts: Floats) -> Floats:
            """A ridge between the strength and a nuisance hides summits from a scan at one strength."""

            def along_strength(problems: Integers, points: Floats) -> Floats:
                held = starts[problems, None, 1:].repeat(points.shape[1], axis=1)
                return objective(problems, np.concatenate([points, held], axis=-1))

            return np.hstack([minimise(along_strength, starts[:, :1], scales[:1], 0.1).points, starts[:, 1:]])

        starts = np.vstack(
            [scanned[summits[np.argsort(depths[summits])[:_SUMMITS]]], settled(scanned[:_BLIND])]
        )
        starts = np.vstack([starts, np.insert(narrow[:_SUMMITS], 0, centre, axis=1)])
        found = _climb(objective, starts, scales)
        # Nuisances that each have two peaks make more together than these starts can find.
        if len(distinct(found)) > 1:
            means, sds = np.append(centre, priors.positions(priors.medians)), np.append(0.0, priors.widths)
            if histogram is not None:
                sds[1 + histogram.columns] = 0.0  # The scan has covered these.
            found = with_others(found, lambda rows: _climb(objective, settled(rows), scales), means, sds)
    modes = []
    for k in distinct(found):
        position, spread = found.points[k, 0], min(float(np.linalg.norm(found.factors[k, 0])), 1.0)
        spread *= float(np.exp(axis.log_slope(position)))
        peak = Peak(float(axis.value(position)), spread, -float(found.values[k]))
        modes.append(Mode(peak, found.points[k, 1:]))
    return Landscape(modes, histogram)


def with_others(found: Minima, descend: Callable[[Floats], Minima], means: Floats, sds: Floats) -> Minima:
    """These minima and those that `multistart` adds. ``descend`` leads from starts to minima."""

    def weighty() -> list[int]:
        kept = np.array(distinct(found))
        masses = np.linalg.slogdet(found.factors[kept])[1] - found.values[kept]
        return list(kept[masses > masses.max() - _NEGLIGIBLE])

    def fit(starts: Floats) -> Floats | None:
        nonlocal found
        before, lowest = len(weighty()), found.values[found.converged].min()
        found = found.joined(descend(starts))
        found = found.only(distinct(found))
        if len(kept := weighty()) > _MOST_MODES:
            raise ComputationError(
                f"the nuisances' posterior has more than {_MOST_MODES} peaks; fix some nuisances, or narrow "
                "their priors"
            )
        return found.points[kept] if len(kept) > before or found.values[0] < lowest - 0.1 else None

    multistart(fit, found.points[weighty()], means, sds, THOROUGH, generator(0))
    return found


def _climb(objective: Objective, starts: Floats, scales: Floats) -> Minima:
    # With a looser tolerance, points along one curved ridge would pass for separate peaks.
    found = minimise(objective, starts, scales, 1e-6)
    if not (kept := distinct(found)):
        return found
    # A thin, curved ridge leaves false peaks along it all the same, with false widths.
    top, stalled = kept[:1], found.points[kept]
    if valley := curved_valley(objective, found.points[top], found.factors[top], scales, stalled[None]):
        found = valley.minima(stalled)
    # So does a scale for the strength that suits fixed nuisances, if they blur it much.
    if scales[0] < 1 and np.linalg.norm(found.factors[found.values.argmin(), 0]) > 8 * scales[0]:
        return _climb(objective, found.points, np.append(min(50 * scales[0], 1), scales[1:]))
    return found


def distinct(found: Minima) -> list[int]:
    """The separate minima among those that converged, the lowest first."""
    kept: list[int] = []
    for k in np.argsort(found.values):
        if found.converged[k]:
            offsets = np.linalg.solve(found.factors[kept], (found.points[k] - found.points[kept])[..., None])
            if (np.linalg.norm(offsets, axis=(1, 2)) > 2).all():
                kept.append(int(k))
    return kept
