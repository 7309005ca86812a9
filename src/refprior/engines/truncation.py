"""What becomes of a user's prior where it reaches beyond the strength's range."""

import math
from typing import Any

import numpy as np

from refprior.engines.protocol import Prior
from refprior.errors import InputError

_NEGLIGIBLE = 1e-6


def check_range(prior: Prior, support: tuple[float, float]) -> None:
    """Refuse a prior whose stated end lies beyond the strength's range. An endless tail is cut instead."""
    if prior.distribution is None:
        return
    (start, end), (low, high) = prior.support, support
    for own, share in zip(prior.support, _shares_outside(prior, support), strict=True):
        if math.isfinite(own) and not share <= _NEGLIGIBLE:
            first, last = max(start, low), min(end, high)
            raise InputError(
                f"the prior runs from {start:g} to {end:g}, but the strength only from {low:g} to {high:g}; "
                + (f"give one from {first:g} to {last:g}" if first < last else "give one inside that range")
            )


def truncation_notes(prior: Prior, support: tuple[float, float]) -> tuple[str, ...]:
    """A sentence on how much of the prior is cut off at each end of the strength's range."""
    sides = zip(("below", "above"), support, _shares_outside(prior, support), strict=True)
    return tuple(
        f"The prior is cut at a strength of {end:g}, where the model's range ends: "
        f"{'over 99.9' if share > 0.999 else f'{100 * share:.3g}'}% of its probability lay {side} that."
        for side, end, share in sides
        if share > _NEGLIGIBLE
    )


def _shares_outside(prior: Prior, support: tuple[float, float]) -> tuple[float, float]:
    """The probability below the range and above it; NaN where there is some, but no ``cdf`` says how much."""
    cdf: Any = getattr(prior.distribution, "cdf", lambda _: math.nan)
    with np.errstate(all="ignore"):
        return (
            float(cdf(support[0])) if prior.support[0] < support[0] else 0.0,
            1 - float(cdf(support[1])) if prior.support[1] > support[1] else 0.0,
        )
