"""Method 2's prior for one parameter of interest: the root of the marginal model's Fisher information."""

import math
from dataclasses import replace

import numpy as np

from refprior.engines.interests.target import InterestTarget
from refprior.engines.protocol import Sampling
from refprior.engines.sampled.modes import find_modes
from refprior.engines.sampled.nominal import Nominal
from refprior.engines.sampled.pool import Pool, evidence_target
from refprior.engines.sampled.scores import simulated_information
from refprior.engines.sampled.target import Peak, Target
from refprior.errors import InputError
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.parallel import generator, serial_blas

# Where the information is below this share of its typical value, its ratio to the normal one is not needed.
_TURNING = 1e-6
_FEW = 9


class MarginalInformation(Nominal):
    """The nominal experiment of a model with one parameter of interest, and the prior that it gives."""

    evidence: InterestTarget

    def __init__(self, target: InterestTarget, name: str, sampling: Sampling) -> None:
        self._sensitivity, self._sampling = target.sensitivity, sampling
        standard, self.scale = float(target.sensitivity.standard[0]), float(target.sensitivity.scales[0])
        control = target.model.control_bins
        values = np.clip(standard + self.scale * np.array([[0.0], [1], [-1]]), *target.sensitivity.bounds[0])
        if np.ptp(target.sensitivity.counts(target.sensitivity.rows_at(values))[:, control], axis=0).any():
            raise InputError(
                f"Method 2 takes the control channels as evidence on the nuisances alone, but they depend on "
                f"{name}; use Method 1, or name fewer control channels"
            )
        evidence = replace(evidence_target(target.holding(0, standard)), strength=standard)
        assert isinstance(evidence, InterestTarget)
        with serial_blas:
            self.evidence, self.modes = evidence, find_modes(evidence, generator(0))
        self.peak, self.reach = self.modes.best, 1.0 * ~control

    def with_counts(self, counts: Floats, strength: float) -> Target:
        counts = np.where(self.reach, np.maximum(counts, 0.0), self.evidence.counts)
        return replace(self.evidence.at(strength), counts=counts, exposure=1.0)

    def means(self, pool: Pool, strength: float) -> Floats:
        return self._sensitivity.counts(self.evidence.at(strength).natural(pool.positions))

    def step(self, strength: float, precision: float) -> float:
        return float(self._sensitivity.steps(np.array([strength]), 0)[0])

    def at(self, strength: float, peak: Peak | None = None) -> tuple[Target, Peak]:
        centre = (peak or self.peak).frame.centre
        means = self._sensitivity.counts(self.evidence.at(strength).natural(centre[None]))[0]
        target = self.with_counts(means, strength)
        return target, target.describe(centre, 0.0, np.zeros(means.size), means)

    def approximate(self, values: Floats) -> Floats:
        """The logarithm of the prior in the normal approximation."""
        return 0.5 * np.log([max(self.at(value)[1].precision, 1e-200) for value in values.tolist()])

    def simulated(self, values: Floats, chosen: Integers, sensitivity: Floats) -> tuple[Floats, Floats]:
        """The logarithm of the prior and one-sigma changes of it; see `simulated_information`."""
        logs = self.approximate(values)
        chosen = chosen[logs[chosen] > np.median(logs[chosen]) + 0.5 * math.log(_TURNING)]
        if values.size < 2 or len(self.evidence.model.priors) == 1:
            return logs, np.zeros((0, values.size))
        with serial_blas:
            information, sources = simulated_information(
                self, values, np.exp(2 * logs), chosen, sensitivity, self._sampling
            )
        return 0.5 * np.log(information), sources

    def log_prior(self, values: Floats) -> tuple[Floats, Floats]:
        """The logarithm of the prior and its error, with toys at a few values across those asked for."""
        nodes = np.unique(np.quantile(values, (np.arange(_FEW) + 0.5) / _FEW))
        logs = self.approximate(nodes)
        nodes = nodes[logs > np.median(logs) + 0.5 * math.log(_TURNING)]
        logs, sources = self.simulated(
            nodes, np.arange(nodes.size), 0.2 * np.diff(np.eye(nodes.size), axis=0)
        )
        shifts = logs - self.approximate(nodes)
        errors = np.hypot(np.linalg.norm(sources, axis=0), 0.25 * np.abs(np.diff(shifts, append=shifts[-1])))
        return self.approximate(values) + np.interp(values, nodes, shifts), np.interp(values, nodes, errors)
