"""Means over draws in rows, chain after chain, with errors from consecutive batches."""

import math

import numpy as np

from refprior.engines.protocol import DRAW_BATCHES
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate


def batch_means(values: Floats) -> Floats:
    """By [batch, column]."""
    return np.asarray(values.reshape(DRAW_BATCHES, len(values) // DRAW_BATCHES, values.shape[1]).mean(axis=1))


def mean(values: Floats) -> Floats:
    """By [value or error, column]. No error is taken to be below that of independent draws."""
    batches = batch_means(values)
    errors = batches.std(axis=0, ddof=1) / math.sqrt(DRAW_BATCHES)
    return np.array([batches.mean(axis=0), np.maximum(errors, values.std(axis=0) / math.sqrt(len(values)))])


def width(values: Floats) -> Floats:
    """The standard deviation, by [value or error, column]."""
    variances, errors = mean((values - values.mean(axis=0)) ** 2)
    return np.array([np.sqrt(variances), np.sqrt(variances + errors) - np.sqrt(variances)])


def estimates(values: Floats) -> tuple[Estimate, ...]:
    """From an array by [value or error, column]."""
    return tuple(map(Estimate, *values))
