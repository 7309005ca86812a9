"""The density of all parameters together, or of the others while one parameter of interest is held."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from refprior.engines.interests.sensitivity import Sensitivity
from refprior.engines.sampled.target import Peak, Target
from refprior.models.template.model import TemplateModel
from refprior.numerics.arrays import Floats
from refprior.numerics.whitening import Frame

_BARRIER = 0.7
_LOOSER = 1e-5
# In standard deviations of an expected count.
_NEAR = 3.0
UNIT = 5.0
"""Of a signed parameter's coordinate, in its scales. Correlations can make it much wider than one scale."""


@dataclass(frozen=True, kw_only=True)
class InterestTarget(Target):
    """The parameters of interest have flat priors here, unless they have evidence-based ones or `guides`.

    Attributes
    ----------
    unheld
        The model in which all of them move.
    held
        Which of them has the value ``strength``; None if all move.
    square_prior
        For rows of nuisances and their expected counts, the square of the prior's factor that weights draws.
    has_products
        The rates hold products of them, so one grows without limit where another is held near zero.
    padding
        What has been added to the observed counts; see `padded`.
    """

    unheld: TemplateModel
    sensitivity: Sensitivity = field(repr=False)
    held: int | None = None
    square_prior: Callable[[Floats, Floats], Floats] | None = None
    has_products: bool = False
    padding: Floats | float = 0.0

    def straightened(self, *peaks: Peak) -> Target:
        """Factors of a product keep their logarithms, in which they have the same width at any size."""
        straight = super().straightened(*peaks)
        if not self.has_products:
            return straight
        bends = straight.bends[np.isin(straight.bends[:, 0], self.sensitivity.columns, invert=True)]
        return replace(self, bends=bends) if bends.size else self

    def padded(self) -> "InterestTarget":
        """With a fraction of a count in the empty bins whose expectation can turn negative.

        The density is highest on such a wall, where it has no normal approximation. The count is a
        logarithmic barrier, which puts the mode as far inside as the density is wide. It only guides chains.
        """
        if self.counts.all():
            return self
        padding = _BARRIER * np.sqrt(self.sensitivity.walls) * (self.counts == 0)
        return replace(self, counts=self.counts + padding, padding=padding)

    def unpadded(self) -> "InterestTarget":
        """The density that is sampled."""
        return replace(self, counts=self.counts - self.padding, padding=0.0)

    def wall_lines(self, peak: Peak) -> Floats:
        """Stretches that lead straight at the walls near a mode, where trajectories would stick."""
        # More counts than this keep the nuisances away from a wall by themselves.
        few = self.counts < _NEAR**2
        if not (few.any() and (walls := np.flatnonzero(few * self.sensitivity.walls)).size):
            return np.empty((0, peak.frame.centre.size))
        slopes = self._curvature(peak.frame.centre, peak.signal, peak.background)[0][walls]
        ways = peak.frame.solve(slopes)
        spreads = np.sqrt(np.sum(ways * slopes, axis=1))
        lines = _NEAR * ways / np.maximum(spreads, 1e-300)[:, None]
        beyond = self.sensitivity.counts(self.natural(peak.frame.centre - lines))
        return np.asarray(2 * lines[beyond[np.arange(walls.size), walls] < 0])

    def holding(self, k: int, value: float) -> "InterestTarget":
        """With the k-th parameter of interest at this value."""
        column = int(self.sensitivity.columns[k])
        bends = np.ascontiguousarray(self.bends[self.bends[:, 0] != column])
        return replace(self, model=self.unheld.holding({column: value}), held=k, strength=value, bends=bends)

    def at(self, strength: float) -> "InterestTarget":
        assert self.held is not None
        return self.holding(self.held, strength)

    @property
    def node(self) -> float:
        return self.strength

    def visible(self, position: Floats, signal: Floats) -> Floats:
        if self.held is None:
            return signal
        row = self.natural(position[None])
        return np.nan_to_num(self.sensitivity.slopes(row, self.sensitivity.counts(row), self.held)).ravel()

    def information(self, positions: Floats, yields: Floats) -> Floats:
        if self.square_prior is None:
            return np.ones(len(positions))
        return self.square_prior(self.natural(positions), yields[:, self.counts.size :])

    def peak_from(self, summit: Peak) -> Peak:
        """The mode that is reached from one of the joint density."""
        assert self.held is not None
        centre = summit.frame.centre.copy()
        centre[self.sensitivity.columns[self.held]] = 0.0
        (value,), (yields,) = self.evaluate(centre[None])
        if value == -np.inf:
            return self.peak()
        return self.peak(self.describe(centre, value, *yields.reshape(2, -1)))

    def _carried(self, near: Peak) -> Frame:
        centres = near.frame.centre + np.outer([0, 1, 2], (self.strength - near.strength) * near.tangent)
        return near.frame._replace(centre=centres[np.argmax(self.evaluate(centres)[0])])

    def _curvature(
        self, position: Floats, signal: Floats, background: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """At the bottom of a quadratic the counts have no slope, so second differences set the width."""
        slopes, weights, diagonal = super()._curvature(position, signal, background)
        columns = self.sensitivity.columns
        signed = columns[(self.model.bounds[columns, 0] < 0) & np.isnan(self.model.prior_sds[columns])]
        if signed.size:
            # Nuisances can widen such a parameter to thousands of its scales, which is no runaway.
            diagonal[signed[np.isinf(self.model.bounds[signed]).all(axis=1)]] *= _LOOSER
            steps = np.eye(position.size)[signed] / UNIT
            below, above = np.split(self.evaluate(position + np.vstack((-steps, steps)))[1], 2)
            bends = np.nan_to_num((below + above)[:, signal.size :] - 2 * background)
            misfit = np.where(background > 0, 1 - self.counts / np.maximum(background, 1e-300), 0.0)
            diagonal[signed] += UNIT**2 * (
                0.5 * np.sqrt(bends**2 @ weights) + np.maximum(bends @ misfit, 0.0)
            )
        return slopes, weights, diagonal
