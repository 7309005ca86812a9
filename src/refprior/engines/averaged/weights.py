"""Each alternative's greatest likelihood, less the penalty for its free parameters."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats

Profile: TypeAlias = Callable[[float | None], tuple[float, float]]
"""The least −ln L at a strength, or at any if that is None; and the strength."""

FIT_ERROR = 1e-4
"""A bound on how far a fit may end above its minimum, in −ln L."""


class PenalisedFit:
    """The priors that aren't flat enter as auxiliary measurements, as in every maximum-likelihood fit."""

    def __init__(self, model: Any, penalty: float) -> None:
        self._model = model
        self._penalty = penalty * sum(prior.is_flat for prior in model.named_priors().values())

    def log_likelihood(self, observed: Any, with_signal: bool) -> float:
        """Up to a constant that all models of these data share."""
        model, strength = self._model, None if with_signal else 0.0
        if hasattr(model, "spec"):
            return -_counts_profile(model, observed)(strength)[0] - self._penalty
        events = self._events_profile(observed)
        if getattr(model, "separate", None) is None:
            return -events(strength)[0] - self._penalty
        counts = _counts_profile(model.separate, model.template_counts(observed))
        return -_least_sum(events, counts, strength) - self._penalty

    @cached_property
    def _ranges(self) -> Any:
        from refprior.engines.unbinned.free import FreeRanges

        return FreeRanges(self._model.layout, flat=True)

    def _events_profile(self, observed: Any) -> Profile:
        from refprior.engines.unbinned.event_fits import fits_of, peak_starts
        from refprior.engines.unbinned.likelihood import EventLikelihood

        data = self._model.events(observed)
        likelihood = EventLikelihood(self._ranges.layout_for(data), data, factored=False)
        fits = fits_of(likelihood)

        def profile(strength: float | None) -> tuple[float, float]:
            starts = peak_starts(likelihood, fits, free=strength != 0)
            starts[:, -1] = starts[:, -1] if strength is None else strength
            value, point = fits.lowest(starts, free=strength is None)
            return value, float(point[-1])

        return profile


def _counts_profile(model: Any, counts: Floats) -> Profile:
    from refprior.engines.profile.fit import Likelihood, converged

    likelihood = Likelihood(model, counts)

    def profile(strength: float | None) -> tuple[float, float]:
        if strength is None:
            fit = likelihood.best_fit()
        else:
            fit = converged(likelihood.explore(likelihood.fit(strength)))
        return fit.value, fit.strength

    return profile


def _least_sum(first: Profile, second: Profile, strength: float | None) -> float:
    """For parts that share only the strength, whose best value lies between theirs."""
    from scipy.optimize import minimize_scalar

    def total(strength: float) -> float:
        return first(strength)[0] + second(strength)[0]

    if strength is not None:
        return total(strength)
    low, high = sorted(profile(None)[1] for profile in (first, second))
    if low == high:
        return total(low)
    found = minimize_scalar(
        total, bounds=(low, high), method="bounded", options={"xatol": 1e-4 * (high - low)}
    )
    return min(float(found.fun), total(low))


def normalised(log_likelihoods: Floats) -> Floats:
    """The logarithms of the weights."""
    if not np.isfinite(log_likelihoods.max()):
        raise ComputationError("no alternative can be fitted to the data")
    return np.asarray(log_likelihoods - np.logaddexp.reduce(log_likelihoods))
