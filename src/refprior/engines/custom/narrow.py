"""Parameters, such as the mass of a narrow bump, whose likelihood is level away from its peaks.

No climb leads to such a peak. Simulated data show how wide the peaks are, and the range is scanned in
steps of that width.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from refprior.engines.custom.likelihood import Likelihood
from refprior.engines.custom.trials import Stream
from refprior.errors import ComputationError
from refprior.models.custom_coordinates import NuisancePriors
from refprior.numerics.arrays import Floats
from refprior.numerics.importance import Histogram

MOST_CELLS = 1 << 19
_PILOTS = 6
_REACH, _COARSE = 5.0, 0.05
_FOOT = 0.1
"""A step is as long as it takes to descend this share of the way from a peak to the floor."""


@dataclass(frozen=True)
class Line:
    """The model along one parameter, whose ``values`` are a function of a coordinate from -5 to 5.

    Attributes
    ----------
    through, column
        The strength followed by the nuisances, and the place among them of the one that varies.
    """

    likelihood: Likelihood
    through: Floats
    column: int
    values: Callable[[Floats], Floats]

    def floor(self, at: float) -> float:
        """How far the likelihood falls from a narrow peak to its floor; zero if it goes on falling."""
        near, middle, far = self._drops(at, np.array([_COARSE, 0.25, 1.0])).T
        if not np.isfinite(near + middle + far).all():
            return 0.0
        rises, depth = far - middle, float(far.mean())
        level = rises.mean() < 0.5 + 3 * rises.std() / math.sqrt(_PILOTS - 1)
        return depth if level and depth > 0.3 and near.mean() > _FOOT * depth else 0.0

    def step(self, at: float) -> float:
        """A step that cannot pass over a peak."""
        offsets = np.exp2(-np.arange(36, dtype=np.float64))
        drops = self._drops(at, offsets).mean(axis=0)
        fallen = offsets[drops > max(_FOOT * drops[0], 0.03)]
        return min(fallen.min(initial=1.0) / 1.4, _COARSE)

    def edges(self) -> Floats | None:
        """Values one step apart over the whole range; None if there would be too many."""
        places, fine = np.linspace(1 - _REACH, _REACH - 1, 9), np.linspace(-_REACH, _REACH, 1001)
        densities = np.exp(-np.interp(fine, places, np.log([self.step(at) for at in places])))
        counts = np.append(0, np.cumsum(densities[1:] * np.diff(fine)))
        if counts[-1] > MOST_CELLS:
            return None
        return self.values(np.interp(np.linspace(0, counts[-1], math.ceil(counts[-1]) + 1), counts, fine))

    def _drops(self, at: float, offsets: Floats) -> Floats:
        """The fall of simulated data's log-likelihood, as a mean of both sides, by [data set, offset]."""
        rows = np.tile(self.through, (2 * len(offsets) + 1, 1))
        rows[:, self.column] = self.values(at + np.concatenate([[0], offsets, -offsets]))
        rewind, model = Stream(0).generators(), self.likelihood.model
        pilots = [model.simulate(rows[0, 0], rows[0, 1:], rewind(index)) for index in range(_PILOTS)]
        logs = self.likelihood.table(pilots, rows[:, 0], rows[:, 1:], strict=False)
        with np.errstate(invalid="ignore"):
            return np.asarray(logs[:, :1] - np.add(*np.split(logs[:, 1:], 2, axis=1)) / 2)


def scan_nuisances(
    likelihood: Likelihood, observed: object, priors: NuisancePriors, strengths: Floats
) -> tuple[Histogram, Floats] | None:
    """A proposal for the nuisances with narrow peaks, and all the coordinates at its highest summits.

    The scan is at whichever of the strengths shows the peaks best.
    """
    from scipy.ndimage import maximum_filter
    from scipy.special import ndtr

    size = len(priors.medians)

    def rows_at(column: int, scores: Floats) -> Floats:
        return priors.quantiles(np.where(np.arange(size) == column, ndtr(scores)[:, None], 0.5))

    def line(strength: float, column: int) -> Line:
        through = np.append(strength, priors.medians)
        return Line(likelihood, through, column + 1, lambda scores: rows_at(column, scores)[:, column])

    # Where the data are impossible a scan shows nothing, and the model may have no data to simulate.
    strengths = strengths[likelihood(observed, strengths, priors.medians, strict=False) != -math.inf]
    if not strengths.size:
        return None
    floors = np.array([[line(strength, k).floor(0.0) for k in range(size)] for strength in strengths])
    best = int(floors.sum(axis=1).argmax())
    strength, columns = float(strengths[best]), np.flatnonzero(floors[best])
    if not columns.size:
        return None
    found = [own for k in columns if (own := line(strength, int(k)).edges()) is not None]
    if len(found) < len(columns) or math.prod(map(len, found)) > MOST_CELLS:
        names = " and ".join(likelihood.model.nuisance_names[k] for k in columns)
        raise ComputationError(
            f"the likelihood's peaks in {names} are too narrow to be found in {MOST_CELLS:,} steps; narrow "
            "the prior, or give a bump at an unknown mass to an UnbinnedModel"
        )
    edges = [
        np.unique(priors.positions(np.where(np.arange(size) == k, own[:, None], priors.medians))[:, k])
        for k, own in zip(columns, found, strict=True)
    ]
    edges = [own[abs(own) < 1e300] for own in edges]
    middles = np.meshgrid(*((own[1:] + own[:-1]) / 2 for own in edges), indexing="ij")
    points = np.tile(priors.positions(priors.medians), (middles[0].size, 1))
    points[:, columns] = np.stack(middles, axis=-1).reshape(-1, len(columns))
    parts = np.array_split(priors.values(points), 1 + len(points) // 1024)
    logs = np.concatenate([likelihood(observed, np.full(len(p), strength), p, strict=False) for p in parts])
    logs = np.nan_to_num(logs, nan=-1e300, neginf=-1e300).reshape(middles[0].shape)
    highest = maximum_filter(logs, 3).ravel()
    logs, prior = logs.ravel(), priors.log_density(points)
    summits = np.flatnonzero(logs == highest)
    summits = summits[np.argsort(-(logs + prior)[summits])]
    # The first density suits this strength; at weaker ones every peak counts, and at last the floor alone.
    with np.errstate(divide="ignore"):
        rises = np.log(np.clip(highest - np.median(logs), 1e-30, 10))
    histogram = Histogram.of_mixture(columns, edges, [prior + highest, prior + rises, prior + rises, prior])
    return histogram, points[summits]
