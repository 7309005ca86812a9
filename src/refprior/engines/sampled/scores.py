"""The Fisher information of the marginal model, E[(E[score | counts])²], by nested simulation."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import pdtrik

from refprior.engines.protocol import Sampling
from refprior.engines.sampled.modes import Modes
from refprior.engines.sampled.nominal import Nominal
from refprior.engines.sampled.pool import Pool, draw_pool
from refprior.engines.sampled.rung import CHAINS
from refprior.errors import ComputationError
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.diagnostics import mean_ess
from refprior.numerics.parallel import generator, ordered_map, serial_blas

# Draws of the nuisances for each toy; all but the first only sharpen the control variate.
_SPARES = 8
_MOST_TOYS = 400_000
# The error of the prior's logarithm for each node beyond the simulated ones.
_UNSIMULATED = 0.03


def simulated_information(
    nominal: Nominal,
    strengths: Floats,
    normal: Floats,
    chosen: Integers,
    sensitivity: Floats,
    sampling: Sampling,
    other: Floats | float = 0.0,
) -> tuple[Floats, Floats]:
    """The information at each strength, and independent one-sigma changes of the prior's logarithm.

    Toys run at the ``chosen`` places, until the functionals of that logarithm in ``sensitivity`` err by 0.7
    of the tolerance. Elsewhere the information has the shape of its ``normal`` approximation. The prior is
    the root of its sum with the ``other`` measurements' information.
    """
    places = np.arange(strengths.size)
    nearest = np.abs(places[:, None] - chosen).argmin(axis=1)
    held = {place: float(strengths[place]) for place in chosen.tolist()}
    block = int(min(max(4e6 / (_SPARES * (nominal.peak.frame.centre.size + nominal.reach.size)), 32), 2048))
    wanted = min(max(round(1.5 / sampling.tolerance), 64), 400)
    parts: list[Floats] = []
    while True:
        while (done := sum(part.shape[2] for part in parts)) < wanted:
            parts.append(_toys(nominal, held, min(wanted - done, block), len(parts), sampling))
            if sampling.progress:
                sampling.progress("Simulating Method 2's prior", (done + parts[-1].shape[2]) / wanted)
        squares, controls = np.concatenate(parts, axis=2).swapaxes(0, 1)
        centred = controls - controls.mean(axis=1, keepdims=True)
        slopes = (centred * squares).sum(axis=1) / np.maximum((centred**2).sum(axis=1), 1e-300)
        squares = squares - slopes[:, None] * controls
        means = np.maximum(squares.mean(axis=1), 1e-3 * normal[chosen])
        information = normal * (means / normal[chosen])[nearest]
        deviations = (squares / means[:, None] - 1)[nearest] / done
        deviations *= (0.5 * information / (information + other))[:, None]
        shortfall = np.linalg.norm(sensitivity @ deviations, axis=-1).max() / (0.7 * sampling.tolerance)
        if shortfall <= 1:
            break
        wanted = math.ceil(done * min(1.15 * shortfall**2, 10))
        if done * shortfall**2 > _MOST_TOYS:
            raise ComputationError("Method 2's prior did not converge; ask for a larger tolerance")
    variances, vectors = np.linalg.eigh(deviations @ deviations.T)
    sources = (vectors * np.sqrt(np.maximum(variances, 0))).T[::-1][: min(chosen.size, 5)]
    return information, np.vstack((sources, _UNSIMULATED * np.clip(places - chosen[nearest], -3, 3)))


def _toys(
    nominal: Nominal, strengths: Mapping[int, float], toys: int, call: int, sampling: Sampling
) -> Floats:
    """By [node, squared score or control variate, toy]. The nodes share their random numbers."""
    rng = generator(sampling.seed, 4, call)
    pool = draw_pool(nominal.evidence, _SPARES * toys, rng)
    # A squared score is skewed, and toys that all miss its tail would agree too well. A Latin hypercube
    # has its share of every bin's tail (McKay, Beckman and Conover, Technometrics 21, 239 (1979)).
    strata = rng.permuted(np.tile(np.arange(toys)[:, None], nominal.reach.size), axis=0)
    uniforms = (strata + rng.random(strata.shape)) / toys

    def at_node(node: int) -> Floats:
        rng = generator(sampling.seed, 5, call, node)
        return _toys_at(nominal, strengths[node], pool, uniforms, rng)

    with serial_blas:
        return np.array(ordered_map(at_node, list(strengths), sampling.workers))


def _toys_at(
    nominal: Nominal, strength: float, pool: Pool, uniforms: Floats, rng: np.random.Generator
) -> Floats:
    toys = len(uniforms)
    expected, typical = nominal.at(strength)
    means = np.maximum(nominal.means(pool, strength), 0.0)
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
        step = nominal.step(strength, modes.best.precision)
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
