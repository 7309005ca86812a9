"""Jeffreys' prior from simulated data: at fixed nuisances, or for the marginal model."""

import math
from dataclasses import replace

import numpy as np

from refprior.engines.custom.predictive import marginal_logs
from refprior.engines.custom.regularity import Regularity
from refprior.engines.custom.trials import (
    MovingSupportError,
    Section,
    Stream,
    Trial,
    derivative_controls,
    run_trial,
)
from refprior.numerics.arrays import Floats
from refprior.numerics.jackknife import error_of, with_bias

_FIVE_POINTS = np.array([1, -8, 0, 8, -1]) / 12


def log_jeffreys(
    section: Section, strength: float, repeats: int, stream: Stream, regularity: Regularity
) -> Floats | None:
    """Half the logarithm of the Fisher information, with replicas; None if noise swamps it.

    Without fixed nuisances this is the information of the marginal model, that of Method 2.
    """
    position = float(section.axis.position(strength))
    trial = run_trial(section, position, repeats, stream)
    if trial is None:
        return None
    if trial.moving:
        raise MovingSupportError
    logs, noise = trial.logs, rounding_noise(section, trial)
    smooth = regularity == Regularity.SMOOTH
    floor = 2000 * noise if smooth else 1e4 * noise**2
    blur = 0.0
    if section.nuisances is None:
        trial, logs = _with_marginal_step(section, trial, noise, repeats, stream.seed)
        # Noise in the scores adds to their mean square in every batch alike. Halved draws overstate it.
        blur = (
            trial.weights[0] @ logs[:, 3] ** 2 / (trial.weights[0] @ (logs[:, 2] - logs[:, 0]) ** 2 + 1e-300)
        )
    scores = (logs[:, 2] - logs[:, 0]) / (2 * trial.step)
    if (
        section.nuisances is not None
        and smooth
        and not (trial.weights @ scores**2).min() * trial.step**2 > floor
    ):
        # Huge terms cancel in the user's formula. Wider steps rise above that, and five points stay exact.
        trial = replace(trial, step=12 * trial.step)
        wide = section.logs(trial.datasets, position + trial.step * np.arange(-2, 3))
        logs, scores = wide[:, 1:4], (wide - wide[:, 2:3]) @ _FIVE_POINTS / trial.step
    squares = scores**2
    plain = trial.weights @ squares
    if not plain.min() * trial.step**2 > floor:
        return None
    # A kink puts a delta function in the second derivative, which a sample would miss.
    controls = derivative_controls(logs, trial.step)[:, : 1 + smooth]
    weights = trial.controlled_weights(controls)
    information = weights @ squares
    if erratic := not information.min() > 0.1 * plain.min():
        information = plain
    # Controls that cannot all be met betray an outcome that no batch has drawn.
    unmet = np.linalg.norm(weights[0] @ controls / np.sqrt(trial.weights[0] @ controls**2 + 1e-300))
    bias = float(unmet) * math.sqrt(trial.weights[0] @ squares**2) / information[0]
    values = with_bias(np.log(information), min(bias + blur / 2, 1.0)) / 2 - section.axis.log_slope(position)
    # The marginal model's noise comes mostly from the nuisances, and cancels between strengths.
    wild = bias > 0.2 or blur > 0.3 or (section.nuisances is not None and (erratic or error_of(values) > 0.2))
    if (wild or bias > 1e-3) and repeats < 8:
        return log_jeffreys(section, strength, 2 * repeats, stream, regularity)
    return None if wild else np.asarray(values)


def _with_marginal_step(
    section: Section, trial: Trial, noise: float, repeats: int, seed: int
) -> tuple[Trial, Floats]:
    """The trial's step suits fixed nuisances. If they blur the strength much, it is lost in rounding."""
    wanted = min(max(0.01, 300 * math.sqrt(noise)), 0.05)
    while True:
        logs = marginal_logs(section, trial, repeats, seed)
        change = math.sqrt(trial.weights[0] @ (logs[:, 2] - logs[:, 0]) ** 2) / 2
        step = min(wanted * trial.step / max(change, 1e-7), math.inf if section.axis.is_whole_line else 0.03)
        if not 4 * trial.step < step < 1e12 * np.nanmin(trial.reaches):
            return trial, logs
        trial = replace(trial, step=step)


def rounding_noise(section: Section, trial: Trial) -> float:
    """The error of the user's log-density, from its differences over very small steps."""
    strengths = section.axis.value(trial.position + 1e-3 * trial.step * np.arange(7))
    weighty = trial.weights[0] * (trial.logs[:, 2] - trial.logs[:, 0]) ** 2
    chosen = np.argsort(-weighty)[:2]
    logs = np.array([section.likelihood(trial.datasets[k], strengths, trial.nuisances[k]) for k in chosen])
    return float(max(abs(np.diff(logs, 3)).max() / 4, 1e-16 * (1 + abs(logs).max())))
