"""Simplified likelihoods: backgrounds given by their means, covariance and third moments."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from refprior.errors import InputError
from refprior.models.combination import as_spec
from refprior.models.correlated import finite_array
from refprior.models.counting import CountingModel
from refprior.models.gamma import as_amounts
from refprior.models.priors import Normal
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import Sample, Shift
from refprior.numerics.arrays import Floats

# How far a correlation may be off through the rounding of a published matrix.
_ROUNDING = 0.01


def simplified_likelihood(
    signal: Any,
    background: ArrayLike,
    covariance: ArrayLike,
    third_moments: ArrayLike | None = None,
    names: Sequence[str] | None = None,
    *,
    background_errors: ArrayLike | None = None,
) -> TemplateModel:
    """Counts whose backgrounds are ``a + b*t + c*t**2``, floored at zero, for correlated unit normals ``t``.

    Parameters
    ----------
    signal
        The yield for unit strength in each bin: known values, or a `Gamma`.
    background
        The mean of each bin's background.
    covariance
        The backgrounds' covariance matrix; with ``background_errors``, it may be their correlation matrix.
    third_moments
        Each background's third central moment. Without them ``c`` is zero.
    names
        The bins' names.
    background_errors
        The standard deviations, which are checked against a covariance matrix's diagonal.

    References
    ----------
    Buckley, Citron, Fichet, Kraml, Waltenberger and Wardle, The Simplified Likelihood Framework,
    arXiv:1809.05548, section 2.
    """
    means = np.atleast_1d(as_amounts(background, "background"))
    counting = CountingModel(signal, means, names)
    labels = [counting.bin_name(index) for index in range(counting.bins)]
    notes: list[str] = []
    matrix = _checked(finite_array(covariance, "covariance"), labels)
    if background_errors is not None:
        matrix = _with_errors(matrix, _per_bin(background_errors, "background_errors", labels), labels, notes)
    skews = (
        np.zeros(means.size) if third_moments is None else _per_bin(third_moments, "third_moments", labels)
    )
    linear, quadratic, correlation = _coefficients(matrix, skews, labels)
    uncertain = np.flatnonzero(linear)
    root = _square_root(correlation[np.ix_(uncertain, uncertain)], [labels[i] for i in uncertain], notes)
    slopes = np.zeros((root.shape[1], means.size))
    slopes[:, uncertain] = root.T * linear[uncertain]
    shifts = [Shift(f"background_mode_{k}", row) for k, row in enumerate(slopes, start=1)]
    curvature = np.divide(quadratic, linear**2, out=np.zeros(means.size), where=linear > 0)
    if (bad := np.flatnonzero(means < quadratic)).size:
        raise InputError(
            f"{labels[bad[0]]}: the third moment {skews[bad[0]]:g} puts most of the background's prior "
            "below zero; check the moments"
        )
    sample = Sample("background", means - quadratic, shifts, curvature=curvature if curvature.any() else None)
    spec = as_spec(counting)
    (channel,) = spec.channels
    modes = {shift.parameter: Normal() for shift in shifts}
    return TemplateModel(
        dataclasses.replace(
            spec,
            channels=[
                dataclasses.replace(channel, samples=[*(s for s in channel.samples if s.signal), sample])
            ],
            parameters={**spec.parameters, **modes},
            groups={**spec.groups, "background_modes": list(modes)},
            local=[*spec.local, *modes],
            notes=[*notes, *_floor_note(means - quadratic, linear, quadratic, labels)],
        )
    )


def _per_bin(given: ArrayLike, name: str, labels: Sequence[str]) -> Floats:
    values = np.atleast_1d(finite_array(given, name))
    if values.shape != (len(labels),):
        raise InputError(f"{name} has {values.size} values for {len(labels)} bins; give one for each")
    return values


def _checked(matrix: Floats, labels: Sequence[str]) -> Floats:
    matrix = np.atleast_2d(matrix)
    if matrix.shape != (len(labels),) * 2:
        raise InputError(
            f"the covariance matrix is {' × '.join(map(str, matrix.shape))} but there are {len(labels)} "
            "bins; give a row and a column for each"
        )
    variances = np.diag(matrix)
    if (bad := np.flatnonzero(variances < 0)).size:
        raise InputError(
            f"{labels[bad[0]]}: the variance is {variances[bad[0]]:g}; give one that is not negative"
        )
    scales = np.outer(np.sqrt(variances), np.sqrt(variances))
    for excess, fault in (
        (np.abs(matrix - matrix.T), "differs from its mirror image; give a symmetric matrix"),
        (np.abs(matrix) - scales, "implies a correlation beyond ±1; check the matrix"),
    ):
        for i, j in np.argwhere(excess > _ROUNDING * scales):
            raise InputError(f"the covariance of {labels[i]} and {labels[j]}, {matrix[i, j]:g}, {fault}")
    return (matrix + matrix.T) / 2


def _with_errors(matrix: Floats, errors: Floats, labels: Sequence[str], notes: list[str]) -> Floats:
    own = np.sqrt(np.diag(matrix))
    if not errors.any():
        return matrix
    if any(np.allclose(np.diag(matrix), unit, rtol=1e-6, atol=0) for unit in (1, 100)) and not np.allclose(
        own, errors
    ):
        notes.append("The matrix is read as correlations, and scaled by the backgrounds' errors.")
        return matrix / float(matrix[0, 0]) * np.outer(errors, errors)
    with np.errstate(all="ignore"):
        mismatch = np.nan_to_num(np.abs(np.log(errors / own)))
    worst = int(np.argmax(mismatch))
    fact = f"{labels[worst]}: the background's error is {errors[worst]:g}"
    fact += f", but the covariance gives {own[worst]:.3g}"
    if mismatch[worst] > math.log(2):
        raise InputError(f"{fact}; check that the matrix has the table's order, or leave the errors out")
    if mismatch[worst] > 0.05:
        notes.append(f"{fact}. The covariance is used, here and in every bin.")
    return matrix


def _coefficients(
    covariance: Floats, third_moments: Floats, labels: Sequence[str]
) -> tuple[Floats, Floats, Floats]:
    """The b, c and correlations of t that give these moments, in forms that are stable as c goes to 0."""
    variances = np.diag(covariance)
    largest = (2 * variances) ** 1.5
    if (bad := np.flatnonzero((np.abs(third_moments) >= largest) & (third_moments != 0))).size:
        raise InputError(
            f"{labels[bad[0]]}: the third moment is {third_moments[bad[0]]:g}, but a simplified likelihood "
            "with "
            f"this variance holds less than {largest[bad[0]]:.4g}; "
            "check it, or give an ensemble of predictions"
        )
    with np.errstate(invalid="ignore", divide="ignore"):
        quadratic = np.sqrt(2 * variances) * np.sin(np.arcsin(np.nan_to_num(third_moments / largest)) / 3)
        linear = np.sqrt(variances - 2 * quadratic**2)
        products = np.outer(linear, linear)
        discriminant = products**2 + 8 * np.outer(quadratic, quadratic) * covariance
        for i, j in np.argwhere(discriminant < 0):
            raise InputError(
                f"no simplified likelihood has the covariance and third moments of {labels[i]} and "
                f"{labels[j]}; leave the third moments out, or give an ensemble of predictions"
            )
        return linear, quadratic, 2 * covariance / (products + np.sqrt(discriminant))


def _square_root(correlation: Floats, labels: Sequence[str], notes: list[str]) -> Floats:
    """A matrix whose product with its transpose is the correlation matrix."""
    try:
        return np.asarray(np.linalg.cholesky(correlation), float)
    except np.linalg.LinAlgError:
        pass
    values, vectors = np.linalg.eigh(correlation)
    kept = np.flatnonzero(values > 1e-12 * values[-1])[::-1]
    root = vectors[:, kept] * np.sqrt(values[kept])
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    changes = np.abs(root @ root.T - correlation)
    i, j = divmod(int(np.argmax(changes)), len(changes))
    if changes[i, j] > _ROUNDING:
        raise InputError(
            f"the backgrounds' correlations contradict each other, most of all for {labels[i]} and "
            f"{labels[j]} "
            f"(the matrix has the eigenvalue {values[0]:.2g}); check the matrix and any third moments"
        )
    if changes[i, j] > 1e-9:
        notes.append(f"Correlations were moved by up to {changes[i, j]:.1g} to make the matrix positive.")
    return np.asarray(root)


def _floor_note(constant: Floats, linear: Floats, quadratic: Floats, labels: Sequence[str]) -> list[str]:
    """Say where the approximation visibly fails: a background at or below zero two deviations down."""
    floored = np.flatnonzero((constant - 2 * linear + 4 * quadratic < 0) & (linear > 0))
    if not floored.size:
        return []
    shown = ", ".join(labels[i] for i in floored[:5]) + ", ..." * (floored.size > 5)
    return [
        f"Over 2% of the background's prior is floored at zero in {shown}, where the approximation is poor."
    ]
