"""What a template model needs to know about each kind of nuisance prior."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.models.gamma import Gamma
from refprior.models.template.layout import Column, Map
from refprior.models.template.spec import Choice, Fixed, Free, GammaPrior, Normal, NuisancePrior, Uniform
from refprior.numerics.arrays import Floats


class Summary(NamedTuple):
    """A prior's central value and range, and its mean and width before the range cuts it."""

    centre: float
    low: float
    high: float
    mean: float
    sd: float


def summarise(prior: NuisancePrior) -> Summary:
    """The prior's summary; raises `InputError` if it is no density."""
    match prior:
        case Normal(mean, sd, low, high, sd_below):
            below = sd if sd_below is None else sd_below
            centre, valid, sd = mean, 0 < sd < math.inf and 0 < below < math.inf, (sd + below) / 2
        case GammaPrior(shape, rate, low, high, given) if 0 < shape < math.inf and 0 < rate < math.inf:
            mean, sd, low, valid = shape / rate, math.sqrt(shape) / rate, max(low, 0.0), True
            centre = given if given is not None else (shape - 1) / rate if shape >= 1 else mean
        case Uniform(low, high):
            centre = mean = (low + high) / 2
            sd, valid = (high - low) / math.sqrt(12), True
        case Free(centre, low, high, power):
            low = low if power == 0 else max(low, 0.0)
            mean, sd, valid = math.nan, math.nan, power is None or math.isfinite(power)
        case Choice(size):
            centre, low, high, mean, sd, valid = 0, 0, size, (size - 1) / 2, size / math.sqrt(12), True
        case _:
            centre, low, high, mean, sd, valid = 0, 0, 0, 0, 0, False
    if not (valid and low < high and math.isfinite(centre)):
        raise InputError(f"{prior} is not a density; widths must be positive and the range not empty")
    return Summary(min(max(centre, low), high), low, high, mean, sd)


def coordinate_table(priors: Sequence[NuisancePrior], flat: bool) -> Floats:
    """The rows of `Layout.priors`. The coordinates themselves don't depend on ``flat``."""
    return np.array([_coordinate(prior, flat) for prior in priors], float).reshape(-1, len(Column))


def _coordinate(prior: NuisancePrior, flat: bool) -> tuple[float, ...]:
    centre, low, high, origin, unit = summarise(prior)
    kind, first, second, softness = Map.LINEAR, 0.0, 0.0, 1.0
    match prior:
        case Normal():
            first, second = (unit / prior.sd) ** 2, (unit / (prior.sd_below or prior.sd)) ** 2
        case GammaPrior(shape, rate):
            kind, unit = Map.LOGARITHMIC, max(shape**-0.5, 1 / shape)
            origin, first = (origin, shape) if origin <= high else (high, rate * high)
            second = shape - first
        case Uniform():
            softness = math.inf
        case Free(power=power) if low >= 0:
            kind, origin, unit, softness = Map.LOGARITHMIC, 1.0, 1.0, 0.5
            second = 1 + (power if power is not None else 0.0 if flat else -0.5)
        case Free():
            origin, unit = centre, min(max(abs(centre), 1.0), (high - low) / 4)
        case Choice(size):
            return Map.DISCRETE, -math.inf, math.inf, 1.0, 0.0, size, 1.0, 1.0
    if kind == Map.LINEAR:
        low, high = (low - origin) / unit, (high - origin) / unit
    else:
        low, high = math.log(low / origin) / unit if low else -math.inf, math.log(high / origin) / unit
    softness = min(softness, (high - low) / 2)
    return kind, low + softness, high - softness, softness, origin, unit, first, second


def unconstrain(table: Floats, nuisances: Floats, margin: float = 1e-15) -> Floats:
    """The coordinates of these nuisances, kept ``margin`` times the softness away from any bound."""
    kind, low, high, softness, origin, unit = table[:, : Column.FIRST].T
    with np.errstate(divide="ignore", invalid="ignore"):
        logarithms = np.log(np.where(nuisances > 0, nuisances / origin, margin))
        v = np.where(kind == Map.LOGARITHMIC, logarithms, nuisances - origin) / unit
    inner = np.clip(v, low, np.maximum(low, high))
    remaining = np.maximum(1 - np.abs(v - inner) / softness, margin)
    u: Floats = inner + np.sign(v - inner) * softness * (np.sqrt(1 - 2 * np.log(remaining)) - 1)
    if (discrete := kind == Map.DISCRETE).any():
        from scipy.special import ndtri

        u[..., discrete] = ndtri((nuisances[..., discrete] + 0.5) / unit[discrete])
    return u


def log_density(prior: NuisancePrior, x: float) -> float:
    """The logarithm of a constraint term inside its range, up to a constant; zero where there is none."""
    match prior:
        case Normal(mean, sd, _, _, sd_below):
            return -0.5 * ((x - mean) / (sd_below if sd_below and x < mean else sd)) ** 2
        case GammaPrior(shape, rate) if x > 0:
            excess = (x - shape / rate) * rate / shape
            logarithm = math.log1p(excess) if excess > -0.5 else math.log(x * rate / shape)
            return shape * (logarithm - excess) - logarithm
        case GammaPrior(shape):
            return shape if shape == 1 else math.copysign(math.inf, 1 - shape)
    return 0.0


def draw(prior: NuisancePrior, size: int, rng: np.random.Generator) -> Floats:
    """Values from a proper prior, cut to its range."""
    match prior:
        case Uniform(low, high):
            return rng.uniform(low, high, size)
        case Choice(members):
            return rng.integers(members, size=size).astype(float)
        case Normal(mean, sd, _, _, None):
            values = rng.normal(mean, sd, size)
        case Normal():
            return _draw_by_inversion(prior, size, rng)
        case GammaPrior(shape, rate):
            values = rng.gamma(shape, 1 / rate, size)
        case _:
            raise InputError(f"{prior} is not a proper prior")
    outside = (values < prior.low) | (values > prior.high)
    if count := np.count_nonzero(outside):
        values[outside] = _draw_by_inversion(prior, int(count), rng)
    return values


def _draw_by_inversion(prior: Normal | GammaPrior, size: int, rng: np.random.Generator) -> Floats:
    from scipy.special import gammaincc, gammainccinv, log_ndtr, ndtri_exp

    if isinstance(prior, GammaPrior):
        least, most = gammaincc(prior.shape, prior.rate * np.array([prior.high, max(prior.low, 0.0)]))
        values = gammainccinv(prior.shape, rng.uniform(least, most, size)) / prior.rate
    else:
        # Each side of the mean is a stretch of a normal tail, which logarithms keep exact however far out.
        widths = np.array([-(prior.sd_below or prior.sd), prior.sd])
        ends = np.array([[prior.high, prior.low], [prior.low, prior.high]]) - prior.mean
        near, far = log_ndtr(-np.maximum(ends.T / widths, 0.0))
        shares = -np.expm1(far - near)
        masses = np.abs(widths) * shares  # Where both sides are in range, each starts at the mean.
        side = (rng.random(size) * masses.sum() >= masses[0]).astype(int)
        tails = near[side] + np.log1p(-rng.random(size) * shares[side])
        values = prior.mean - widths[side] * ndtri_exp(tails)
    return np.asarray(np.clip(values, prior.low, prior.high))


def as_nuisance_prior(value: Any) -> NuisancePrior:
    """Read a prior of the spec, a `Gamma`, a number, or SciPy's frozen norm, truncnorm, gamma or uniform."""
    if isinstance(value, NuisancePrior):
        return value
    if isinstance(value, Real):
        return Fixed(float(value))
    if isinstance(value, Gamma) and value.mean.size == 1:
        mean, sd = value.mean.item(), value.sd.item()
        return GammaPrior((mean / sd) ** 2, mean / sd**2, centre=mean) if sd else Fixed(mean)
    family = getattr(getattr(value, "dist", None), "name", None)
    if family in ("norm", "truncnorm", "uniform", "gamma", "expon"):
        mean, sd, (low, high) = float(value.mean()), float(value.std()), map(float, value.support())
        if family == "truncnorm":
            given = dict(zip(("a", "b", "loc", "scale"), value.args, strict=False)) | value.kwds
            mean, sd = given.get("loc", 0.0), given.get("scale", 1.0)
        if family in ("norm", "truncnorm"):
            return Normal(mean, sd, low, high)
        if family == "uniform":
            return Uniform(low, high)
        if low == 0:
            return as_nuisance_prior(Gamma(mean, sd))
    raise InputError(
        f"{value!r} can't be a nuisance's prior; give a number, one refprior.Gamma, or a normal, "
        "uniform or unshifted gamma distribution"
    )
