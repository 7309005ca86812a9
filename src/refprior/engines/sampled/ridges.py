"""Ridges: bins that are measured so precisely that the density bends with their level sets.

Let r be the logarithm of a bin's expected count, in units of its Poisson error, and H its Hessian in a mode's
whitened coordinates. A typical draw then feels an extra curvature ‖H‖², in Frobenius' norm, which keeps the
steps of straight trajectories below about 1 / ‖H‖. `refprior.numerics.manifold` has no such limit.
"""

import numpy as np

from refprior.engines.sampled.target import Target
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.manifold import Ridge
from refprior.numerics.mixture import Mixture
from refprior.numerics.parallel import generator

# A bin known to worse than 2% makes a ridge as wide as a tenth of a 20% variation's prior, which straight
# trajectories follow. Beside a thinner one it is followed too, unless it is known to worse than 18%.
_PRECISE_EVENTS, _FEWEST_EVENTS = 2500, 30
# Pairs of draws, which give ‖H‖ to about a third.
_PROBES = 12
# A bin with a smaller ‖H‖ adds under a quarter to the curvature.
_STRAIGHT = 0.5
# No draw of the posterior expects this many events in a bin that is too empty to be followed.
_ABSURD, _MOST_SHRINKINGS = 5 * _FEWEST_EVENTS, 8


def find_ridge(target: Target, modes: Mixture) -> Ridge | None:
    """The bins that bend, if following them saves more steps than it costs: one gradient for each bin."""
    if target.counts.max() < _PRECISE_EVENTS:
        return None
    bins = np.flatnonzero(target.counts >= _FEWEST_EVENTS)
    # Modes are probed as the roots of their weights, so that the lesser ones have a say.
    shares = np.cumsum(np.sqrt(modes.weights))
    probed = np.searchsorted(shares / shares[-1], (np.arange(_PROBES) + 0.5) / _PROBES)
    norms = _hessian_norms(target, modes, probed, bins)
    bent = bins[norms > _STRAIGHT]
    if not bent.size or not norms.max() > bent.size:
        return None
    return Ridge(bent, target.counts[bent] ** -0.5, target.averaged_frame(modes.centres[probed], bent))


def _hessian_norms(target: Target, modes: Mixture, probed: Integers, bins: Integers) -> Floats:
    """‖H‖ of each bin. For standard normal y and z it is the root mean square of (yᵀHy − zᵀHz) / 2."""
    points = generator(0).standard_normal((2 * probed.size, modes.centres.shape[1]))
    labels = np.tile((np.cumsum(modes.weights) - 0.5 * modes.weights)[probed], 4)
    few = target.counts < _FEWEST_EVENTS
    for shrinking in range(_MOST_SHRINKINGS + 1):
        yields = target.evaluate(modes.place(np.vstack((points, -points)), labels))[1]
        means = target.means(*np.split(yields, 2, axis=1))
        # Factors that multiply up can make most normal draws absurd, and what bends out there is no ridge.
        absurd = ~((target.exposure * means)[:, few] < _ABSURD).all(axis=1)
        if shrinking == _MOST_SHRINKINGS or absurd.mean() < 0.5:
            break
        points *= 0.7
    means = means[:, bins]
    logs = np.log(np.maximum(means, 1.0)).reshape(2, 2, probed.size, bins.size)
    first, second = logs.mean(axis=0)
    return np.asarray(np.sqrt(target.counts[bins] * np.mean((first - second) ** 2, axis=0)))
