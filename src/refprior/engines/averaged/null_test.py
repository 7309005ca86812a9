"""The background-only test of an average: the least significant of the alternatives that carry weight.

The greatest of several p-values is valid whichever of their hypotheses is true (Berger, Technometrics 24,
295, 1982). The alternative that fits best without a signal is always among them, so that asymptotically the
result is never above that of discrete profiling.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from refprior.engines.averaged.profile import Envelope, log_weights_of, naming
from refprior.engines.protocol import BackgroundTail, NullTest, Sampling
from refprior.errors import InputError
from refprior.numerics.estimate import Estimate

# An alternative carries weight if it has this share of the heaviest one's, with a signal or without.
_LEAST_SHARE = 1 / 20


def carrying_weight(envelope: Envelope) -> list[int]:
    """The alternatives that a significance must convince."""
    logs = [log_weights_of(envelope.bests)]
    logs += [log_weights_of(envelope.nulls)] if envelope.null.value < math.inf else []
    shares = np.max([own - own.max() for own in logs], axis=0)
    return list(np.flatnonzero(shares >= math.log(_LEAST_SHARE)).tolist())


def least_tail(
    envelope: Envelope, names: Sequence[str], tail_of: Callable[[int], BackgroundTail | None]
) -> BackgroundTail | None:
    """Its root is that of discrete profiling. None if an alternative can imitate any signal."""
    tails = {}
    for k in carrying_weight(envelope):
        with naming(names[k]):
            if (tail := tail_of(k)) is None:
                return None
        tails[names[k]] = tail

    def log_p() -> Estimate:
        logs = []
        for name, tail in tails.items():
            with naming(name):
                logs.append(tail.log_p)
        return max(logs)

    null, best = envelope.null, envelope.best
    square = 2 * max(null.value - best.value, 0.0) if best.strength > 0 else 0.0
    root = Estimate(math.sqrt(square), math.sqrt(square + 2 * (null.error + best.error)) - math.sqrt(square))
    statistic = "the profile likelihood ratio, with the least significant alternative that carries weight"
    return BackgroundTail(log_p, statistic, root, min(tail.rank for tail in tails.values()))


class AveragedTest:
    """A `NullTest` that trades no toys, since each alternative makes its own."""

    def __init__(self, envelope: Envelope, names: Sequence[str], test_of: Callable[[int], NullTest]) -> None:
        self._envelope, self._names, self._test_of = envelope, names, test_of

    @cached_property
    def observed(self) -> float:
        return min(self._test_of(k).observed for k in carrying_weight(self._envelope))

    def tail(self, sampling: Sampling) -> Any:
        return least_tail(self._envelope, self._names, lambda k: self._test_of(k).tail(sampling))

    def toys(self, *_: Any) -> NoReturn:
        raise InputError(
            "the points can't share the toys of an average; freeze its index to choose a function"
        )

    reach = toys
