"""Tail probabilities as Gaussian Z values, through logarithms so that neither overflows."""

import math
from statistics import NormalDist

from refprior.numerics.estimate import Estimate

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def z_value(log_p: Estimate) -> Estimate:
    """The Z whose upper tail has this log-probability, with the error carried over."""
    z = _z(log_p)
    if not log_p.error or math.isinf(z):
        return Estimate(z)
    return Estimate(z, _z(log_p - log_p.error) - z + 1e-14 * abs(z))


def log_complement(log_p: Estimate) -> Estimate:
    """ln(1 − p), with the error carried over."""
    probability = max(math.exp(log_p), 1e-300)
    return Estimate(math.log1p(-probability), log_p.error * probability / (1 - probability))


def _z(log_p: float) -> float:
    if log_p >= 0 or log_p == -math.inf:
        return -math.inf if log_p >= 0 else math.inf
    if log_p > -700:
        quantile = NormalDist().inv_cdf
        return -quantile(math.exp(log_p)) if log_p < -0.7 else quantile(-math.expm1(log_p))
    z = math.sqrt(-2 * log_p)
    for _ in range(6):
        small = 1 / (z * z)
        mills = math.log1p(-small * (1 - 3 * small * (1 - 5 * small))) - math.log(z)
        z = math.sqrt(2 * (mills - _LOG_ROOT_TWO_PI - log_p))
    return z
