"""The unconstrained coordinates in which the kernels move each kind of nuisance; see `Column`."""

import math
from collections.abc import Mapping

import numpy as np

from refprior.errors import InputError
from refprior.models.priors import Choice, Free, GammaPrior, Normal, NuisancePrior, Uniform
from refprior.models.template.layout import ROOT_SOFTNESS, Column, Map
from refprior.models.template.quantiles import deviates_of, quantile_table
from refprior.numerics.arrays import Floats

# Below this shape the logarithm of a gamma variable is so skewed that the sampler needs shorter steps. Its
# cube root is nearly normal (Wilson and Hilferty, Proc. Natl. Acad. Sci. 17, 684).
_SKEWED = 10.0


def coordinate_table(priors: Mapping[str, NuisancePrior], flat: bool) -> Floats:
    """The rows of `Layout.priors`. The coordinates themselves don't depend on ``flat``."""
    rows = np.array([_coordinate(prior, flat) for prior in priors.values()], float).reshape(-1, len(Column))
    parts, heads, named = [rows], dict[NuisancePrior, int](), list(priors.items())
    for j in np.flatnonzero(rows[:, Column.MAP] == Map.TABULATED):
        name, prior = named[j]
        if prior not in heads:
            heads[prior] = sum(map(len, parts))
            try:
                parts.append(quantile_table(prior))
            except InputError as error:
                raise InputError(f"parameter {name!r}: {error}") from None
        rows[j, Column.FIRST] = heads[prior]
    return np.vstack(parts)


def _coordinate(prior: NuisancePrior, flat: bool) -> tuple[float, ...]:
    (low, high), (origin, unit) = prior.support(), prior.moments()
    kind, first, second, softness = Map.LINEAR, 0.0, 0.0, 1.0
    match prior:
        case Normal():
            first, second = (unit / prior.sd) ** 2, (unit / (prior.sd_below or prior.sd)) ** 2
        case GammaPrior(shape) if 1 <= shape < _SKEWED and (low, high) == (0, math.inf):
            return Map.CUBIC, -math.inf, math.inf, 1.0, origin, 1 / (3 * math.sqrt(shape)), shape, 0.0
        case GammaPrior(shape, rate):
            kind, unit = Map.LOGARITHMIC, max(shape**-0.5, 1 / shape)
            origin, first = (origin, shape) if origin <= high else (high, rate * high)
            second = shape - first
        case Uniform():
            softness = math.inf
        case Free() if low >= 0:
            kind, origin, unit, softness = Map.LOGARITHMIC, 1.0, 1.0, 0.5
            second = 1 + prior.exponent(flat)
        case Free():
            origin, unit = prior.nominal, min(max(abs(prior.nominal), 1.0), (high - low) / 4)
        case Choice(size):
            return Map.DISCRETE, -math.inf, math.inf, 1.0, 0.0, size, 1.0, 1.0
        case _:
            return Map.TABULATED, -math.inf, math.inf, 1.0, 0.0, 1.0, 0.0, 0.0
    if kind == Map.LINEAR:
        low, high = (low - origin) / unit, (high - origin) / unit
    else:
        low, high = math.log(low / origin) / unit if low else -math.inf, math.log(high / origin) / unit
    softness = min(softness, (high - low) / 2)
    return kind, low + softness, high - softness, softness, origin, unit, first, second


def unconstrain(table: Floats, nuisances: Floats, margin: float = 1e-15) -> Floats:
    """The coordinates of these nuisances, kept ``margin`` times the softness away from any bound."""
    kind, low, high, softness, origin, unit = table[: nuisances.shape[-1], : Column.FIRST].T
    with np.errstate(divide="ignore", invalid="ignore"):
        logarithms = np.log(np.where(nuisances > 0, nuisances / origin, margin))
        v = np.where(kind == Map.LOGARITHMIC, logarithms, nuisances - origin) / unit
    inner = np.clip(v, low, np.maximum(low, high))
    remaining = np.maximum(1 - np.abs(v - inner) / softness, margin)
    u: Floats = inner + np.sign(v - inner) * softness * (np.sqrt(1 - 2 * np.log(remaining)) - 1)
    if (cubic := kind == Map.CUBIC).any():
        scaled = np.cbrt(np.maximum(nuisances[..., cubic] / origin[cubic], 0.1 * margin)) / ROOT_SOFTNESS
        u[..., cubic] = (ROOT_SOFTNESS * (scaled + np.log(-np.expm1(-scaled))) - 1) / unit[cubic]
    if (discrete := kind == Map.DISCRETE).any():
        from scipy.special import ndtri

        u[..., discrete] = ndtri((nuisances[..., discrete] + 0.5) / unit[discrete])
    for j in np.flatnonzero(kind == Map.TABULATED).tolist():
        u[..., j] = deviates_of(table, j, nuisances[..., j].flatten()).reshape(u.shape[:-1])
    return u
