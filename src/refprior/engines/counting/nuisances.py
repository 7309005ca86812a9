"""The posterior of the yields at a fixed strength, and what depends on it."""

from typing import NamedTuple

import numpy as np

from refprior.engines.counting.bins import MEAN, SCALE
from refprior.engines.counting.mixed_backgrounds import MixedBackground
from refprior.engines.counting.pair import FIRST, MOST_NODES, SECOND, WEIGHT, pair_rule
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.compiled import kernel
from refprior.numerics.growth import doubled
from refprior.numerics.root_mean import Terms, mean_root, root_weights


class Rule(NamedTuple):
    """Nodes of a weight, a signal and a background; those of bin i start at ``starts[i]``.

    Both yields share a further gamma factor of mean one and shape ``shapes[i]``.
    """

    nodes: Floats
    starts: Integers
    shapes: Floats

    def information(self) -> Terms:
        """Each bin's conditional information on ln strength."""
        return Terms(*_informations(self.nodes), self.starts, self.shapes)


class YieldPosterior:
    """Rules for the yields of bins with signal, given their counts and a positive strength."""

    def __init__(self, yields: Floats, counts: Floats) -> None:
        mixed = yields[:, 2:, MEAN].any(axis=1)
        self._simple = np.ascontiguousarray(yields[~mixed, :2]), counts[~mixed]
        self._mixed = [MixedBackground(*pair) for pair in zip(yields[mixed], counts[mixed], strict=True)]
        self._mixed_signals, self._mixed_counts = yields[mixed, 0], counts[mixed]

    def rule(self, strength: float) -> Rule:
        """The rule for every bin."""
        simple = Rule(*_pair_rules(*self._simple, strength)[:3])
        if not self._mixed:
            return simple
        # Each value of a mixed background is a bin of its own, in which the background is known.
        backgrounds, log_priors = zip(*(mixed.rule(strength) for mixed in self._mixed), strict=True)
        sizes = [len(values) for values in backgrounds]
        firsts = np.cumsum([0, *sizes])
        yields = np.zeros((firsts[-1], 2, 2))
        yields[:, 0], yields[:, 1, MEAN] = (
            np.repeat(self._mixed_signals, sizes, axis=0),
            np.concatenate(backgrounds),
        )
        nodes, starts, _, logs = _pair_rules(yields, np.repeat(self._mixed_counts, sizes), strength)
        logs += np.concatenate(log_priors)
        logs -= np.repeat(np.logaddexp.reduceat(logs, firsts[:-1]), sizes)
        nodes[:, WEIGHT] *= np.repeat(np.exp(logs), np.diff(starts))
        return Rule(
            np.concatenate((simple.nodes, nodes)),
            np.append(simple.starts, simple.starts[-1] + starts[firsts[1:]]),
            np.append(simple.shapes, np.full(len(sizes), 1e25)),
        )

    def log_mean_root_information(self, strengths: Floats) -> Floats:
        """ln of the posterior mean of the conditional Jeffreys prior: Method 1's factor on the likelihood."""
        return np.log([mean_root(self.rule(strength).information()) / strength for strength in strengths])

    def conditional_divergences(
        self, strengths: Floats, estimates: Floats, method1: bool
    ) -> tuple[Floats, Floats]:
        """Both Poisson divergences at equal yields, averaged over the yields' posterior at each strength."""
        forward, reverse = np.zeros((2, len(strengths), len(estimates)))
        for row, strength in enumerate(strengths):
            rule = self.rule(strength)
            weights = root_weights(rule.information()) if method1 else rule.nodes[:, WEIGHT]
            for start in range(0, len(weights), 4096):
                _, signal, background = rule.nodes[start : start + 4096].T[:, :, None]
                mean, other = signal + background, signal * (estimates / strength) + background
                change = signal * (estimates / strength - 1)
                with np.errstate(divide="ignore", invalid="ignore"):
                    logs = np.where(change > -0.5 * mean, np.log1p(change / mean), np.log(other / mean))
                    back = np.where(other > 0, other * logs, 0.0) - change
                block = np.maximum(weights[start : start + 4096], 1e-300)
                forward[row] += block @ (change - mean * logs)
                reverse[row] += block @ back
        return forward, reverse


@kernel
def _pair_rules(yields: Floats, counts: Floats, strength: float) -> tuple[Floats, Integers, Floats, Floats]:
    """The fields of a `Rule`, and ln p(count) for each bin that has a background."""
    nodes, logs = np.empty((64 * len(counts) + MOST_NODES, 3)), np.empty(len(counts))
    starts, shapes = np.empty(len(counts) + 1, np.int64), np.empty(len(counts))
    starts[0] = used = 0
    for i in range(len(counts)):
        if used + MOST_NODES > len(nodes):
            nodes = doubled(nodes, used)
        mean, scale = strength * yields[i, 0, MEAN], strength * yields[i, 0, SCALE]
        if yields[i, 1, MEAN] > 0:
            logs[i], _, size, shapes[i] = pair_rule(
                counts[i], mean, scale, yields[i, 1, MEAN], yields[i, 1, SCALE], nodes[used:]
            )
        else:
            size, shapes[i] = 1, mean / scale + counts[i] if scale > 0 else 1e25
            nodes[used, WEIGHT], nodes[used, SECOND] = 1.0, 0.0
            nodes[used, FIRST] = (mean + scale * counts[i]) / (1 + scale)
        starts[i + 1] = used = used + size
    return nodes[:used], starts, shapes, logs


@kernel
def _informations(nodes: Floats) -> tuple[Floats, Floats]:
    values, weights = np.empty(len(nodes)), np.empty(len(nodes))
    for j in range(len(nodes)):
        signal = nodes[j, FIRST]
        values[j], weights[j] = signal * (signal / (signal + nodes[j, SECOND])), nodes[j, WEIGHT]
    return values, weights
