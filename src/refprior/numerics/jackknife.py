"""Sampled arrays that carry their errors as jackknife replicas (Efron and Stein, Ann. Stat. 9, 586, 1981).

The first row of such an array is the estimate from all n batches of draws, and each of the n further rows
leaves one batch out. The variance of any function of it is (n − 1) times that of the function of those rows.
"""

import math

import numpy as np

from refprior.numerics.arrays import Floats

# A replica keeps at least this share of a mean, so that one dominant batch can't tear a hole in a curve.
_LEAST_SHARE = 0.1


def leave_one_out(batches: int) -> Floats:
    """Which batches count, by [row, batch]."""
    return np.vstack([np.ones(batches), 1 - np.eye(batches)])


def error_of(values: Floats) -> Floats:
    """The standard error; zero if there are no replicas."""
    batches = len(values) - 1
    return (
        np.asarray(math.sqrt(batches - 1) * values[1:].std(axis=0)) if batches else np.zeros(values.shape[1:])
    )


def bias_shifts(batches: int) -> Floats:
    """What to add to each row for a further error of one."""
    return np.append(0, (-1.0) ** np.arange(batches) / math.sqrt(max(batches - 1, 1)))


def with_bias(values: Floats, bias: Floats | float) -> Floats:
    """Spread the replicas so that their error also holds a systematic one."""
    return np.asarray(values + np.multiply.outer(bias_shifts(len(values) - 1), bias))


def log_means(logs: Floats) -> Floats:
    """ln of the mean of exp(logs), by [..., row], from terms by [..., row or 1, batch, draw]."""
    top = np.maximum(logs.max(axis=(-3, -2, -1), keepdims=True), -1e300)
    kept = leave_one_out(logs.shape[-2])
    with np.errstate(divide="ignore", invalid="ignore"):
        means = (np.exp(logs - top).mean(axis=-1) * kept).sum(axis=-1) / kept.sum(axis=-1)
        return np.asarray(top[..., 0, 0] + np.log(np.maximum(means, _LEAST_SHARE * means[..., :1])))
