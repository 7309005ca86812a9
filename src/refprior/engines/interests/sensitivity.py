"""How the expected counts ν respond to the parameters of interest θ.

Method 1's prior is √det I, where I_ab = Σ ∂_aν ∂_bν / ν at fixed nuisances. It is the reference prior with
all of θ in one group (Berger and Bernardo, Biometrika 79, 25). Derivatives are differences, so θ may enter
anywhere.
"""

import itertools
from functools import cached_property

import numpy as np

from refprior.errors import InputError
from refprior.models.interests import InterestModel
from refprior.numerics.arrays import Floats

_OFFSETS = 2.0 ** np.arange(-50, 50.0)
# Of a difference, in scales. Rounding and curvature then both cost about a millionth.
_STEP = 1e-6
# The least eigenvalue of the information, with unit diagonal, that the differences tell from zero.
_SINGULAR = 1e-9
# A smaller relative change of the counts is spoilt by rounding. Its step grows so often, by this factor.
_RESOLVED, _WIDENINGS, _WIDER = 1e-11, 6, 30.0
_LONGEST_STEP = 1e-2
_PROBES = 8
_OUTWARD = np.append(0, 2.0 ** np.arange(-8, 5))
_WALL_DRAWS = 16


class Sensitivity:
    """Rows hold the nuisances of the model's ``whole``, and so the parameters of interest too.

    Attributes
    ----------
    scales
        For each parameter of interest, about the change that the nominal counts would show as 1σ.
    """

    def __init__(self, model: InterestModel) -> None:
        self._whole, self._names, self.columns = model.whole, model.parameters_of_interest, model.columns
        self.standard, self.bounds = model.standard_values, model.whole.bounds[model.columns]
        self._shared = np.flatnonzero(model.without_prior)
        self.scales = np.array([self._scale(k) for k in range(self.columns.size)])

    def rows_at(self, values: Floats) -> Floats:
        """The central nuisances with each row of values of the parameters of interest."""
        rows = np.tile(self._whole.central_nuisances(), (len(values), 1))
        rows[:, self.columns] = values
        return rows

    def generic_values(self, size: int) -> Floats:
        """Rows of the parameters of interest within a few scales of their standard values."""
        room = np.minimum(3 * self.scales[:, None], np.abs(self.bounds - self.standard[:, None]))
        shape = size, self.columns.size
        return np.asarray(self.standard + np.random.default_rng(0).uniform(-room[:, 0], room[:, 1], shape))

    def counts(self, rows: Floats) -> Floats:
        """The expected counts."""
        return np.asarray(self._whole.yields(rows)[1])

    def drawn_rows(self, size: int, rng: np.random.Generator) -> Floats:
        """Rows at the standard values, with the nuisances that have proper priors drawn from them."""
        rows = self.rows_at(np.tile(self.standard, (size, 1)))
        for j, prior in enumerate(self._whole.priors):
            rows[:, j] = prior.draw(size, rng) if prior.is_proper else rows[:, j]
        return rows

    @cached_property
    def walls(self) -> Floats:
        """For each bin, the chance that its count is the first to turn negative as some parameter moves."""
        chances, open_bins = np.zeros(self._whole.bins), ~self._whole.clipped_bins
        for k, sign in itertools.product(range(self.columns.size), (-1, 1)):
            values = np.clip(self.standard[k] + sign * self.scales[k] * _OUTWARD, *self.bounds[k])
            firsts = np.zeros(chances.size)
            for row in self.drawn_rows(_WALL_DRAWS, np.random.default_rng(0)):
                rows = np.tile(row, (values.size, 1))
                rows[:, self.columns[k]] = values
                counts = np.where(open_bins, self.counts(rows), 0.0)
                if step := int(np.argmax((counts < 0).any(axis=1))):
                    firsts[np.argmin(counts[step] / (counts[step - 1] + 1e-300))] += 1 / _WALL_DRAWS
            chances = np.maximum(chances, firsts)
        return chances

    def _scale(self, k: int) -> float:
        low, high = self.bounds[k]
        # Where another parameter's null hides this one, the others are moved off theirs.
        for shift in (0.0, 1.0):
            values = np.tile(np.clip(self.standard + shift, *self.bounds.T), (2 * _OFFSETS.size + 1, 1))
            values[:, k] = np.clip(self.standard[k] + np.concatenate(([0], _OFFSETS, -_OFFSETS)), low, high)
            counts = self.counts(self.rows_at(values))
            with np.errstate(all="ignore"):
                seen = (counts[1:] - counts[0]) ** 2 @ (1 / np.maximum(counts[0], 1.0)) >= 0.5
            if seen.any():
                return float(np.abs(values[1:, k] - self.standard[k])[seen].min())
        return float((high - low) / 4 if np.isfinite(high - low) else max(abs(self.standard[k]), 1.0))

    def steps(self, values: Floats, k: int) -> Floats:
        """For differences in the k-th parameter, away from the nearer end of its range."""
        scale, below, above = self.scales[k], values - self.bounds[k, 0], self.bounds[k, 1] - values
        # A root of the parameter turns ever faster toward an end of its range.
        steps = np.minimum(
            _STEP * (scale + np.abs(values - self.standard[k])), 1e-3 * np.minimum(below, above)
        )
        steps = np.maximum(steps, 1e-11 * scale + 1e-13 * np.abs(values))
        return np.asarray(np.where(above < below, -steps, steps))

    def slopes(self, rows: Floats, counts: Floats, k: int) -> Floats:
        """∂ν/∂θ_k by [row, bin], given the rows' `counts`."""
        values = rows[:, self.columns[k]]
        steps = self.steps(values, k)
        slopes = self._quotients(rows, counts, k, steps)
        lengths = self.scales[k] + np.abs(values - self.standard[k])
        longest = _LONGEST_STEP * np.minimum(lengths, np.ptp(self.bounds[k]))
        own = np.arange(len(rows))
        for _ in range(_WIDENINGS):
            lost = (np.abs(slopes[own] * steps[own, None]) <= _RESOLVED * np.abs(counts[own])).all(axis=1)
            if not (own := own[lost & (np.abs(steps[own]) < longest[own])]).size:
                break
            steps[own] = np.clip(_WIDER * steps[own], -longest[own], longest[own])
            # Richardson's extrapolation keeps a long step exact for a quadratic.
            half, whole = (self._quotients(rows[own], counts[own], k, x * steps[own]) for x in (0.5, 1.0))
            slopes[own] = 2 * half - whole
        return slopes

    def _quotients(self, rows: Floats, counts: Floats, k: int, steps: Floats) -> Floats:
        moved, column = rows.copy(), self.columns[k]
        moved[:, column] += steps
        return np.asarray((self.counts(moved) - counts) / (moved[:, column] - rows[:, column])[:, None])

    def scores(self, rows: Floats, counts: Floats) -> Floats:
        """By [row, parameter that shares the prior, bin]: ∂ν/√ν in units of the scales."""
        weights = np.zeros(counts.shape)
        np.power(counts, -0.5, out=weights, where=counts > 0)
        scores = np.empty((len(rows), self._shared.size, counts.shape[1]))
        for place, k in enumerate(self._shared.tolist()):
            scores[:, place] = self.slopes(rows, counts, k) * weights * self.scales[k]
        return np.nan_to_num(scores, posinf=0.0, neginf=0.0)

    def determinant(self, rows: Floats, counts: Floats) -> Floats:
        """det I for each row, up to a constant factor."""
        scores = self.scores(rows, counts)
        if self._shared.size == 1:
            return np.asarray(np.einsum("ijk,ijk->i", scores, scores))
        return np.asarray(np.maximum(np.linalg.det(scores @ scores.swapaxes(1, 2)), 0.0))

    def require_measurable(self) -> None:
        """Raise `InputError` if det I vanishes everywhere, and name the direction in which it does."""
        if not self._shared.size:
            return
        values = self.generic_values(_PROBES)
        rows = self.rows_at(values)
        scores = self.scores(rows, np.abs(counts := self.counts(rows)))
        scores = np.where((counts > 0)[:, None], scores, 0.0)
        sizes = np.maximum(np.linalg.norm(scores, axis=2), 1e-300)
        scores /= sizes[..., None]
        eigenvalues, vectors = np.linalg.eigh(scores @ scores.swapaxes(1, 2))
        if eigenvalues[:, 0].max() > _SINGULAR:
            return
        best = int(np.argmax((counts > 0).sum(axis=1)))
        involved = np.abs(vectors[best, :, 0]) > 1e-3
        names = [self._names[k] for k in self._shared[involved]]
        if len(names) == 1:
            raise InputError(f"no expected count depends on {names[0]}, so the data can't measure it")
        way = (vectors[best, :, 0] * self.scales[self._shared] / sizes[best])[involved]
        near = ", ".join(
            f"{name} = {x:.3g}" for name, x in zip(names, values[best, self._shared[involved]], strict=True)
        )
        ratio = " : ".join(f"{x:.3g}" for x in way / way[0])
        raise InputError(
            f"the data can't measure {', '.join(names[:-1])} and {names[-1]} separately: near {near}, no "
            f"expected count changes when they move in the ratio {ratio}; freeze one of them or give it a "
            "prior, or add a channel that tells them apart"
        )
