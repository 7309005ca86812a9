"""The limit of the constructive definition for a density that jumps at a place that moves with theta.

With many replications only the jumps of the likelihood matter. The posterior's width is then inversely
proportional to H, the squared Hellinger distance per unit of theta, and its shape is set by their sizes.
"""

import numpy as np

from refprior.engines.custom.trials import MovingSupportError, Section, Stream, run_trial
from refprior.numerics.arrays import Floats
from refprior.numerics.jackknife import with_bias

_CELLS = 16
_WIDEST = 0.2
_FEWEST_JUMPS = 30
_SHAPE_ERROR = 0.15


def log_jump_prior(section: Section, strength: float, repeats: int, stream: Stream) -> Floats | None:
    """The log prior with replicas; None if too few jumps are seen.

    H is the mean quadratic variation of the likelihood's square root. Its smooth part is proportional
    to the step, and is extrapolated away.
    """
    position = float(section.axis.position(strength))
    trial = run_trial(section, position, repeats, stream)
    if trial is None:
        return None
    reach = min(float(np.nanmean(trial.reaches)), np.inf if section.axis.is_whole_line else _WIDEST)
    logs = section.logs(trial.datasets, position + reach * np.linspace(-1, 1, _CELLS + 1))
    if trial.moving or np.isinf(logs).any():
        raise MovingSupportError
    roots = np.exp((logs - trial.logs[:, 1:2]) / 2)
    # Likelihood ratios average to one, and follow the number of jumps closely.
    weights = trial.controlled_weights(roots[:, [0, -1]] ** 2 - 1)
    fine, coarse = (_variation(roots[:, ::stride]) for stride in (1, 2))
    terms = 2 * fine - coarse
    total, first, second = (weights @ terms).T
    shares = trial.weights[0] * terms[:, 0]
    if not (total.min() > 0 and shares.sum() ** 2 > _FEWEST_JUMPS * shares @ shares):
        return log_jump_prior(section, strength, 4 * repeats, stream) if repeats < 64 else None
    shape = log_shape_factor(first / total, second / total)
    # What the extrapolation leaves is of the order of its square.
    left = (weights[0] @ fine[:, 0] / total[0] - 1) ** 2
    values = np.log(total / (2 * reach)) + shape - section.axis.log_slope(position)
    return with_bias(values, left + _SHAPE_ERROR * abs(shape[0]))


def log_shape_factor(mean: Floats, square: Floats) -> Floats:
    """ln(prior / H) relative to that of small jumps, from the moments of tanh(jump / 4) weighted by H.

    It is exact for small jumps and for infinite ones, in one direction (-0.116) or both (-0.232).
    Between these it is a fit to simulations of the limiting likelihood.
    """
    square = np.clip(square, 1e-9, 1)
    one_sided = np.minimum(mean**2 / square, 1)
    return np.asarray(-0.232 * (1 - (1 - square) ** 0.65) * (1 - one_sided * (0.7 - 0.2 * square)))


def _variation(roots: Floats) -> Floats:
    """Each data set's sum of squared steps, times the powers 0, 1 and 2 of their relative sizes."""
    steps = np.diff(roots)
    sizes = steps / (roots[:, 1:] + roots[:, :-1] + 1e-300)
    return np.stack([(steps**2 * sizes**power).sum(axis=1) for power in range(3)], axis=1)
