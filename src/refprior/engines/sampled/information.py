"""The reference priors of a template model, averaged over its evidence-based prior."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import pdtrik

from refprior.engines.protocol import Sampling
from refprior.engines.sampled import kernels
from refprior.engines.sampled.grid_posterior import GridPosterior
from refprior.engines.sampled.marginal import SampledPrior
from refprior.engines.sampled.modes import Modes
from refprior.engines.sampled.nominal import Nominal
from refprior.engines.sampled.pool import Pool, draw_pool, evidence_target, unmeasured
from refprior.engines.sampled.problem import Companion, root_information
from refprior.engines.sampled.rung import CHAINS
from refprior.engines.sampled.target import Target
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats
from refprior.numerics.diagnostics import mean_ess
from refprior.numerics.log_curve import LogCurve
from refprior.numerics.parallel import generator, ordered_map, serial_blas
from refprior.numerics.stencil import Stencil

# In ln(strength), about the nominal scale.
_LATTICE = np.arange(-12.0, 17.0)
# Draws of the nuisances for each toy; all but the first only sharpen the control variate.
_SPARES = 8
_MOST_TOYS = 400_000


def mean_root(
    target: Target, strengths: Floats, sampling: Sampling, companion: Companion | None
) -> tuple[Floats, Floats]:
    """The logarithm of Method 1's marginal prior, and its error."""
    if loose := unmeasured(target):
        target = replace(target, model=target.model.freeze(*loose))
    size = int(min(max(0.1 / sampling.tolerance**2, 400), max(2e6 / target.counts.size, 400)))
    yields = draw_pool(evidence_target(target), size, generator(sampling.seed, 3)).yields
    logs, errors = np.empty((2, len(strengths)))
    for index, strength in enumerate(map(float, strengths)):
        roots = root_information(strength, kernels.information(yields, strength), companion)
        logs[index], errors[index] = math.log(roots.mean()), roots.std() / roots.mean() / math.sqrt(size)
    signal, background = np.split(yields, 2, axis=1)
    if ((signal > 0) & (background <= 0)).any():
        logs[strengths == 0] = math.inf
    return logs, errors


class MarginalInformation:
    """Method 2's prior: the root of E[(E[score | counts])²], by nested simulation.

    Toys are spent only where the posterior is. Elsewhere the information follows the shape that it has
    in the normal approximation, from the last simulated value.

    Attributes
    ----------
    approximate
        The logarithm of the prior in that approximation.
    """

    def __init__(self, target: Target, sampling: Sampling, companion: Companion | None) -> None:
        self._sampling = sampling
        with serial_blas:
            self._nominal = Nominal(target)
            self._stencil = Stencil(math.log(self._nominal.scale) + _LATTICE)
            self._strengths = np.exp(self._stencil.nodes)
            self._normal = np.array([self._nominal.at(float(s))[1].precision for s in self._strengths])
        self._other = np.array(
            [np.dot(*companion.information(s)) if companion else 0 for s in self._strengths]
        )
        self.approximate = self._curve(self._normal)

    def _curve(self, information: Floats) -> LogCurve:
        curve = LogCurve.through(self._stencil, 0.5 * np.log(np.maximum(information + self._other, 1e-200)))
        return replace(curve, powers=(curve.powers[0] if curve.powers[0] < -0.01 else 0.0, curve.powers[1]))

    def prior_for(self, posterior: GridPosterior) -> SampledPrior:
        """The prior, simulated until it adds 0.7 of the tolerance to the error of this posterior's limit."""
        nodes = self._stencil.nodes
        sensitivity = (
            posterior.sensitivity @ self._stencil.weights(np.clip(posterior.grid, nodes[0], nodes[-1]))[0]
        )
        return self._simulate(posterior.quantile(0.02), posterior.quantile(0.995), sensitivity)

    def log_prior(self, strengths: Floats) -> tuple[Floats, Floats]:
        """The logarithm of the prior and its error, simulated over a factor of 20 each way from the scale."""
        centre = math.log(self._nominal.scale)
        curve, sources = self._simulate(
            centre - 3, centre + 3, 0.2 * ((_LATTICE == 0) * 1.0 - (_LATTICE == -1))
        )
        nodes = self._stencil.nodes
        weights = self._stencil.weights(np.log(np.clip(strengths, *np.exp(nodes[[0, -1]]))))[0]
        return curve(strengths), np.linalg.norm(weights @ sources.T, axis=1)

    def _simulate(self, low: float, high: float, sensitivity: Floats) -> SampledPrior:
        nodes, sampling = self._stencil.nodes, self._sampling
        if not (self._nominal.evidence.model.priors and self._normal.all()):
            return SampledPrior(self.approximate, np.zeros((0, nodes.size)))
        first, last = np.clip(np.searchsorted(nodes, [low, high]) - [1, 0], 0, nodes.size - 1)
        chosen, nearest = np.arange(first, last + 1), np.clip(np.arange(nodes.size), first, last) - first
        block = int(
            min(
                max(4e6 / (_SPARES * (self._nominal.peak.frame.centre.size + self._nominal.reach.size)), 32),
                2048,
            )
        )
        wanted = min(max(round(1.5 / sampling.tolerance), 64), 400)
        parts: list[Floats] = []
        while True:
            while (done := sum(part.shape[2] for part in parts)) < wanted:
                parts.append(self._toys(chosen, min(wanted - done, block), len(parts)))
                if sampling.progress:
                    sampling.progress("Simulating Method 2's prior", (done + parts[-1].shape[2]) / wanted)
            squares, controls = np.concatenate(parts, axis=2).swapaxes(0, 1)
            centred = controls - controls.mean(axis=1, keepdims=True)
            slopes = (centred * squares).sum(axis=1) / np.maximum((centred**2).sum(axis=1), 1e-300)
            squares = squares - slopes[:, None] * controls
            means = np.maximum(squares.mean(axis=1), 1e-3 * self._normal[chosen])
            information = self._normal * (means / self._normal[chosen])[nearest]
            deviations = (squares / means[:, None] - 1)[nearest] / done
            deviations *= (0.5 * information / (information + self._other))[:, None]
            shortfall = float(np.linalg.norm(sensitivity @ deviations)) / (0.7 * sampling.tolerance)
            if shortfall <= 1:
                break
            wanted = math.ceil(done * min(1.15 * shortfall**2, 10))
            if done * shortfall**2 > _MOST_TOYS:
                raise ComputationError("Method 2's prior did not converge; ask for a larger tolerance")
        variances, vectors = np.linalg.eigh(deviations @ deviations.T)
        sources = (vectors * np.sqrt(np.maximum(variances, 0))).T[::-1][: min(chosen.size, 5)]
        unsimulated = 0.03 * np.clip(np.arange(nodes.size) - first - nearest, -3, 3)
        return SampledPrior(self._curve(information), np.vstack((sources, unsimulated)))

    def _toys(self, chosen: np.ndarray, toys: int, call: int) -> Floats:
        """By [node, squared score or control variate, toy]. The nodes share their random numbers."""
        rng = generator(self._sampling.seed, 4, call)
        pool = draw_pool(self._nominal.evidence, _SPARES * toys, rng)
        uniforms = rng.random((toys, self._nominal.reach.size))

        def at_node(node: int) -> Floats:
            rng = generator(self._sampling.seed, 5, call, node)
            return self._toys_at(float(self._strengths[node]), pool, uniforms, rng)

        with serial_blas:
            return np.array(ordered_map(at_node, chosen.tolist(), self._sampling.workers))

    def _toys_at(self, strength: float, pool: Pool, uniforms: Floats, rng: np.random.Generator) -> Floats:
        nominal, toys = self._nominal, len(uniforms)
        expected, typical = nominal.at(strength)
        signal, background = np.split(pool.yields, 2, axis=1)
        means = np.maximum(strength * signal + background, 0.0)
        counts = np.ceil(np.nan_to_num(pdtrik(uniforms, means[::_SPARES])))
        # The score is nearly linear in the counts, and a linear function's mean square is known.
        weights = typical.influence * nominal.reach
        mean_squares = means @ weights**2 + ((means - expected.counts) @ weights) ** 2
        controls = ((counts - expected.counts) @ weights) ** 2 - mean_squares.reshape(toys, -1).mean(axis=1)

        single = Modes(expected, [typical])
        trial = expected.sample(single.tuning(), np.tile(typical.frame.centre, (CHAINS, 1)), 30, 50, rng)
        skip = min(math.ceil(1.5 * trial.log_densities.size / mean_ess(trial.log_densities)), 20)
        guides = [nominal.at(strength, peak)[1] for peak in nominal.modes.weighty]
        squares = np.empty(toys)
        for toy, position in enumerate(pool.positions[::_SPARES]):
            target = nominal.with_counts(counts[toy], strength)
            modes = Modes(target, [target.peak(guide, reuse=True) for guide in guides])
            # The nuisances behind a toy are a draw from its posterior, so chains from them need no warm-up.
            # Two chains give the square of the mean without the bias of squaring one noisy value.
            tuning = modes.tuning()._replace(step=0.8 * trial.tuning.step)
            run = target.sample(tuning, np.tile(position, (2, 1)), 0, 2 * skip, rng)
            # The score is taken along the modes' tangents, which leaves its mean and cuts its variance.
            step = 1e-5 * min(strength, modes.best.precision**-0.5 if modes.best.precision else strength)
            positions = run.positions[:, skip:].reshape(2 * skip, -1)
            points, labels, log_volumes = modes.mixture.whiten(positions, rng.random(2 * skip))
            moved = modes.mixture_at(strength + step)
            positions = moved.place(points, labels)
            values = target.at(strength + step).evaluate(positions)[0]
            values += moved.log_volumes_at(points, positions) - log_volumes
            with np.errstate(invalid="ignore"):
                scores = (values.reshape(2, -1) - run.log_densities[:, skip:]) / step
            squares[toy] = np.where(np.isfinite(scores), scores, 0.0).mean(axis=1).prod()
        return np.array([squares, controls])
