"""The nominal experiment, which sets scales that must not depend on the observed signal."""

import math
from dataclasses import replace

import numpy as np

from refprior.engines.sampled.modes import find_modes
from refprior.engines.sampled.pool import Pool, evidence_target
from refprior.engines.sampled.target import Peak, Target
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import generator


class Nominal:
    """Counts equal to their expectation at the mode of the evidence-based prior.

    Attributes
    ----------
    evidence, modes, peak
        That prior, which includes any control channels; its modes; and the best of them.
    reach
        One in the bins outside the control channels, and zero in them.
    scale
        A strength that would stand about two standard deviations above the background.
    """

    def __init__(self, target: Target) -> None:
        self.evidence = evidence_target(target)
        self.modes = find_modes(self.evidence, generator(0))
        self.peak = self.modes.best
        self.reach = 1.0 * ~target.model.control_bins
        precision = (self.reach * self.peak.signal) ** 2 @ (1 / np.maximum(self.peak.background, 1.0))
        self.scale = 2 / math.sqrt(precision) if precision else 1.0
        for _ in range(2 if precision else 0):
            self.scale = min(2 / math.sqrt(self.at(self.scale)[1].precision), 100 * self.scale)

    def with_counts(self, counts: Floats, strength: float) -> Target:
        """The posterior for these counts outside the control channels."""
        counts = np.where(self.reach, np.maximum(counts, 0.0), self.evidence.counts)
        return replace(self.evidence, counts=counts, strength=strength, exposure=1.0, reach=self.reach)

    def means(self, pool: Pool, strength: float) -> Floats:
        """The expected counts for draws from the evidence-based prior."""
        signal, background = np.split(pool.yields, 2, axis=1)
        return np.asarray(strength * signal + background)

    def step(self, strength: float, precision: float) -> float:
        """For the difference that gives the score."""
        return 1e-5 * float(min(strength, precision**-0.5 if precision else strength))

    def at(self, strength: float, peak: Peak | None = None) -> tuple[Target, Peak]:
        """The posterior, with its mode, for the counts that a mode (or the best) expects at a strength."""
        peak = peak or self.peak
        target = self.with_counts(strength * peak.signal + peak.background, strength)
        return target, target.describe(peak.frame.centre, 0.0, peak.signal, peak.background)
