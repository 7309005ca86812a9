"""Rules over the sum of a bin's backgrounds, for bins that have several."""

import math

import numpy as np

from refprior.engines.counting.background_sum import sum_rule
from refprior.engines.counting.bins import MEAN, SCALE, scale_signal
from refprior.engines.counting.contour import RATE, SHAPE, TILTED, as_poles, contour_pmf, saddle
from refprior.engines.counting.pair import MOST_NODES, pair_rule
from refprior.numerics.arrays import Floats
from refprior.numerics.compiled import kernel
from refprior.numerics.density import Density


class MixedBackground:
    """The background of one bin, given its count."""

    def __init__(self, yields: Floats, count: float) -> None:
        self._yields, self._count = yields, count
        self._uncertain = np.ascontiguousarray(yields[1:][yields[1:, SCALE] > 0])
        self._known = float(yields[1:, MEAN] @ (yields[1:, SCALE] == 0))
        self._shared = sum_rule(self._uncertain, self._known, count)

    def rule(self, strength: float) -> tuple[Floats, Floats]:
        """Values of the background where the posterior lies, and ln of their relative prior weights."""
        return self._shared or self._rule_at(strength)

    def _tilted(self, strength: float) -> tuple[float, float]:
        """The uncertain part's mean and sd, with the priors tilted toward the count."""
        first = int(strength > 0)
        poles = tilted_poles(self._yields, self._count, strength)[0][first : first + len(self._uncertain)]
        scales = 1 / poles[:, RATE]
        return float(poles[:, SHAPE] @ scales), math.sqrt(poles[:, SHAPE] @ scales**2)

    def _rule_at(self, strength: float) -> tuple[Floats, Floats]:
        signal = strength * self._yields[0]
        centre, sd = self._tilted(strength)

        def log_emphasis(sums: Floats) -> Floats:
            # The rule must reach as far toward zero as the information, which grows there, needs.
            totals = sums + self._known
            reach = np.log1p(np.sqrt(centre / (totals + signal[MEAN])))
            return np.asarray(_log_likelihoods(signal, self._count, totals) + reach)

        density = Density(
            lambda sums: _log_sum_density(self._uncertain, sums) + log_emphasis(sums),
            (0, math.inf),
            (centre, min(sd, math.sqrt(self._count + 1 + signal[MEAN] * signal[SCALE]))),
            accuracy=3e-8,
        )
        points, weights = density.probabilities()
        sums = density.axis.to_x(points[weights > 1e-14])
        return sums + self._known, np.log(weights[weights > 1e-14]) - log_emphasis(sums)


def tilted_poles(yields: Floats, count: float, strength: float) -> tuple[Floats, float]:
    """One bin's components, with the rates that make this count typical; and ln of the saddle point."""
    parts, poles = np.empty((len(yields), 2)), np.empty((len(yields), 4))
    scale_signal(yields, strength, parts)
    poles = poles[: as_poles(parts, count, poles)]
    log_z = saddle(count, poles)[2]
    poles[:, RATE] = math.exp(log_z) / poles[:, TILTED]
    return poles, log_z


@kernel
def _log_sum_density(uncertain: Floats, sums: Floats) -> Floats:
    """The density of a sum of gamma variables: the limit of its count's probability as the unit shrinks."""
    logs, parts = np.empty(len(sums)), np.empty((len(uncertain), 2))
    for j in range(len(sums)):
        unit = 1e30 / sums[j]
        for k in range(len(uncertain)):
            parts[k, MEAN], parts[k, SCALE] = unit * uncertain[k, MEAN], unit * uncertain[k, SCALE]
        logs[j] = contour_pmf(1e30, parts)[0] + math.log(unit)
    return logs


@kernel
def _log_likelihoods(signal: Floats, count: float, backgrounds: Floats) -> Floats:
    logs, nodes = np.empty(len(backgrounds)), np.empty((MOST_NODES, 3))
    for j in range(len(backgrounds)):
        logs[j] = pair_rule(count, signal[MEAN], signal[SCALE], backgrounds[j], 0.0, nodes)[0]
    return logs
