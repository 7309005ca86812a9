"""Standard shapes, polynomials and formulas for `UnbinnedModel`, with events or with binned data.

Each parameter is a number, the name of one of the model's nuisances, a parsed formula of these, or a prior
(a `Gamma` or a SciPy distribution), which makes it a nuisance of this shape alone. The model normalises every
shape in its window.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.models.formulas import Scaled, Term, evaluate_scaled, names_in, parse_formula
from refprior.numerics.arrays import Floats

__all__ = [
    "bernstein",
    "bifurcated_gaussian",
    "breit_wigner",
    "chebyshev",
    "crystal_ball",
    "double_crystal_ball",
    "exponential",
    "formula",
    "gaussian",
    "landau",
    "polynomial",
    "power_law",
    "uniform",
    "voigt",
]


@dataclass(frozen=True)
class StandardShape:
    """A formula of ``(x, low, high, *parameters)``, where low and high are the window's outer ends.

    Attributes
    ----------
    positive
        The parameters that must be above zero.
    peaked
        Whether the first two parameters are a peak's position and width.
    integral
        Takes ``(low, high, *parameters)``, where the integral has a closed form.
    """

    formula: Callable[..., Floats]
    parameters: Mapping[str, Any]
    positive: Sequence[str] = ()
    peaked: bool = False
    integral: Callable[..., Floats] | None = None


@dataclass(frozen=True)
class SignedShape:
    """A formula like a `StandardShape`'s that may be negative. Parameters that make it so are ruled out.

    Attributes
    ----------
    opaque
        Whether it may have narrow features.
    signed
        False if it is known never to be negative, which spares the search for where it is.
    marks
        Places near which it changes.
    """

    formula: Callable[..., Scaled]
    parameters: Mapping[str, Any]
    opaque: bool = False
    signed: bool = True
    marks: Sequence[float] = ()


@dataclass(frozen=True)
class ComputedShape:
    """A function of ``(points, *parameters)``, with the points by [point, axis].

    Attributes
    ----------
    marks
        For each axis, places near which it changes.
    """

    function: Callable[..., Floats]
    parameters: Mapping[str, Any]
    marks: Sequence[Floats]
    opaque: bool = False


@dataclass(frozen=True)
class MixedShape:
    """A sum of shapes, each normalised in the window and then multiplied by its weight, a parameter.

    Where negative weights make the sum negative it is zero, as in RooFit.
    """

    parts: Sequence[Any]
    weights: Sequence[Any]


@dataclass(frozen=True)
class MultipliedShape:
    """A product of shapes in the same coordinate."""

    parts: Sequence[Any]


@dataclass(frozen=True)
class ConvolvedShape:
    """A shape smeared by another, which is centred near zero. Both are taken beyond the window."""

    first: Any
    second: Any


def uniform() -> StandardShape:
    """The same density everywhere."""
    return StandardShape(lambda x, low, high: np.ones_like(x), {})


def exponential(slope: Any) -> StandardShape:
    """``exp(slope * x)``; a falling spectrum has a negative slope."""
    return StandardShape(_exponential, {"slope": slope})


def power_law(index: Any) -> StandardShape:
    """``x ** index``, on a window above zero; a falling spectrum has a negative index."""
    return StandardShape(_power_law, {"index": index})


def bernstein(coefficients: Sequence[Any]) -> StandardShape:
    """A polynomial in the Bernstein basis of the window; it is positive if the coefficients are."""
    return StandardShape(_bernstein, _numbered(coefficients))


def signed_bernstein(coefficients: Sequence[Any]) -> SignedShape:
    """A `bernstein` whose coefficients may be negative, so long as it is not."""
    return SignedShape(_signed_bernstein, _numbered(coefficients))


def chebyshev(coefficients: Sequence[Any]) -> SignedShape:
    """``1 + c₁ T₁(t) + c₂ T₂(t) + …``, where t runs from −1 to 1 over the window, as in RooChebychev.

    Coefficients that make it negative anywhere in the window have zero likelihood.
    """
    return SignedShape(_chebyshev, _numbered(coefficients))


def polynomial(coefficients: Sequence[Any]) -> SignedShape:
    """``1 + c₁ x + c₂ x² + …``, as in RooPolynomial.

    Coefficients that make it negative anywhere in the window have zero likelihood.
    """
    return SignedShape(_polynomial, _numbered(coefficients))


def formula(text: str, /, **parameters: Any) -> SignedShape:
    """A formula of ``x`` in ROOT's or Python's notation, such as ``"exp(-x/tau) * (1 + a*x)"``.

    Every other name in it is one of the model's nuisances, unless a keyword gives it a number, a prior or
    another nuisance's name. Values that make it negative anywhere in the window have zero likelihood.
    """
    if not isinstance(text, str):
        raise InputError(f"the formula is {text!r:.60}; give it as text")
    term = parse_formula(text)
    if "x" not in (names := names_in(term)):
        raise InputError(f"the formula {text:.80} has no x; write the coordinate as x")
    names = tuple(name for name in names if name != "x")
    if unused := [name for name in parameters if name not in names]:
        raise InputError(
            f"the formula {text:.80} has no parameter {unused[0]!r}; it has {', '.join(names) or 'none':.200}"
        )
    given = {name: parameters.get(name, name) for name in names}
    return SignedShape(functools.partial(_formula, term, "x", names), given, opaque=True)


def of_term(term: Term, x: str, signed: bool = True, marks: Sequence[float] = ()) -> SignedShape:
    """A parsed formula of the coordinate ``x``, whose other names are nuisances."""
    names = tuple(name for name in names_in(term) if name != x)
    given = {name: name for name in names}
    return SignedShape(functools.partial(_formula, term, x, names), given, True, signed, marks)


def steps(edges: Sequence[Floats], heights: Sequence[Any]) -> ComputedShape:
    """A density that is flat in each bin. The heights are parameters, with the last axis running fastest."""
    return ComputedShape(functools.partial(_steps, edges), _numbered(heights), edges)


def gaussian(mean: Any, sigma: Any) -> StandardShape:
    """A normal peak."""
    return StandardShape(_gaussian, {"mean": mean, "sigma": sigma}, ("sigma",), True, _gaussian_integral)


def bifurcated_gaussian(mean: Any, sigma_low: Any, sigma_high: Any) -> StandardShape:
    """A normal peak with a different width on each side."""
    parameters = {"mean": mean, "sigma_low": sigma_low, "sigma_high": sigma_high}
    return StandardShape(
        _bifurcated_gaussian, parameters, ("sigma_low", "sigma_high"), True, _bifurcated_integral
    )


def landau(location: Any, scale: Any) -> StandardShape:
    """Landau's density of ``(x - location) / scale``, which peaks at −0.223, as in ROOT."""
    return StandardShape(_landau, {"location": location, "scale": scale}, ("scale",), peaked=True)


def breit_wigner(mean: Any, width: Any) -> StandardShape:
    """A non-relativistic resonance with this full width at half maximum."""
    return StandardShape(
        _breit_wigner, {"mean": mean, "width": width}, ("width",), True, _breit_wigner_integral
    )


def voigt(mean: Any, sigma: Any, width: Any) -> StandardShape:
    """A `breit_wigner` of this full width, smeared by a normal resolution."""
    parameters = {"mean": mean, "sigma": sigma, "width": width}
    return StandardShape(_voigt, parameters, ("sigma", "width"), peaked=True)


def crystal_ball(mean: Any, sigma: Any, alpha: Any, n: Any) -> StandardShape:
    """A normal peak with a tail of power ``-n`` from ``alpha`` sigmas below the mean (above, if negative)."""
    parameters = {"mean": mean, "sigma": sigma, "alpha": alpha, "n": n}
    return StandardShape(_crystal_ball, parameters, ("sigma", "n"), True, _crystal_ball_integral)


def double_crystal_ball(
    mean: Any, sigma: Any, alpha_low: Any, n_low: Any, alpha_high: Any, n_high: Any
) -> StandardShape:
    """A `crystal_ball` with a tail on each side; both alphas are positive."""
    tails = {"alpha_low": alpha_low, "n_low": n_low, "alpha_high": alpha_high, "n_high": n_high}
    parameters = {"mean": mean, "sigma": sigma, **tails}
    return StandardShape(
        _double_crystal_ball, parameters, ("sigma", *tails), True, _double_crystal_ball_integral
    )


def _numbered(coefficients: Sequence[Any]) -> dict[str, Any]:
    if isinstance(coefficients, str) or not hasattr(coefficients, "__len__") or not len(coefficients):
        raise InputError(f"coefficients is {coefficients!r:.60}; give a list of at least one")
    return {f"coefficient {k}": c for k, c in enumerate(coefficients, start=1)}


def _chebyshev(x: Floats, low: float, high: float, *coefficients: Floats) -> Scaled:
    t = (2 * x - low - high) / (high - low)
    total, previous, current = np.ones_like(t), np.ones_like(t), t
    for coefficient in coefficients:
        total, previous, current = total + coefficient * current, current, 2 * t * current - previous
    return Scaled(total)


def _polynomial(x: Floats, low: float, high: float, *coefficients: Floats) -> Scaled:
    total = np.zeros_like(x)
    for coefficient in reversed(coefficients):
        total = (total + coefficient) * x
    return Scaled(1 + total)


def _formula(
    term: Term, axis: str, names: Sequence[str], x: Floats, low: float, high: float, *values: Floats
) -> Scaled:
    return evaluate_scaled(term, {axis: x, **dict(zip(names, values, strict=True))})


def _steps(edges: Sequence[Floats], points: Floats, *heights: Floats) -> Floats:
    bins = [np.searchsorted(own[1:-1], x, side="right") for own, x in zip(edges, points.T, strict=True)]
    table = np.hstack(np.broadcast_arrays(*map(np.atleast_2d, heights)))
    return np.asarray(table[:, np.ravel_multi_index(bins, [len(own) - 1 for own in edges])])


def _signed_bernstein(x: Floats, low: float, high: float, *coefficients: Floats) -> Scaled:
    return Scaled(_bernstein(x, low, high, *coefficients))


def _exponential(x: Floats, low: float, high: float, slope: Floats) -> Floats:
    return np.exp(slope * (x - np.where(slope < 0, low, high)))


def _power_law(x: Floats, low: float, high: float, index: Floats) -> Floats:
    if low <= 0:
        raise InputError(f"a power law needs a window above zero, but this one starts at {low:g}")
    return _exponential(np.log(x), math.log(low), math.log(high), index)


def _bernstein(x: Floats, low: float, high: float, *coefficients: Floats) -> Floats:
    t, degree = (x - low) / (high - low), len(coefficients) - 1
    terms = (c * (math.comb(degree, k) * t**k * (1 - t) ** (degree - k)) for k, c in enumerate(coefficients))
    return np.asarray(sum(terms))


def _gaussian(x: Floats, low: float, high: float, mean: Floats, sigma: Floats) -> Floats:
    return np.exp(np.square(x - mean) * (-0.5 / sigma**2))


def _gaussian_integral(low: Floats | float, high: Floats | float, mean: Floats, sigma: Floats) -> Floats:
    from scipy.special import ndtr

    # From the nearer tail, so that a peak outside the window keeps its digits.
    side = np.where(2 * mean > low + high, 1.0, -1.0) / sigma
    return np.asarray(
        math.sqrt(2 * math.pi) / side * (ndtr((high - mean) * side) - ndtr((low - mean) * side))
    )


def _bifurcated_gaussian(
    x: Floats, low: float, high: float, mean: Floats, sigma_low: Floats, sigma_high: Floats
) -> Floats:
    return _gaussian(x, low, high, mean, np.where(x < mean, sigma_low, sigma_high))


def _bifurcated_integral(
    low: float, high: float, mean: Floats, sigma_low: Floats, sigma_high: Floats
) -> Floats:
    peak = np.clip(mean, low, high)
    return _gaussian_integral(low, peak, mean, sigma_low) + _gaussian_integral(peak, high, mean, sigma_high)


def _landau(x: Floats, low: float, high: float, location: Floats, scale: Floats) -> Floats:
    from scipy.stats import landau as stable

    # SciPy standardises it as a stable distribution.
    return np.asarray(stable.pdf((x - location) / scale, math.log(math.pi / 2), math.pi / 2))


def _breit_wigner(x: Floats, low: float, high: float, mean: Floats, width: Floats) -> Floats:
    return np.asarray(1 / (1 + np.square((x - mean) * (2 / width))))


def _breit_wigner_integral(low: float, high: float, mean: Floats, width: Floats) -> Floats:
    half = width / 2
    return np.asarray(half * np.arctan2((high - low) * half, half**2 + (high - mean) * (low - mean)))


def _voigt(x: Floats, low: float, high: float, mean: Floats, sigma: Floats, width: Floats) -> Floats:
    from scipy.special import voigt_profile

    return np.asarray(voigt_profile(x - mean, sigma, width / 2))


def _log_tailed(distance: Floats, alpha: Floats, n: Floats) -> Floats:
    """A normal core, with a power law beyond ``distance = alpha``."""
    beyond = np.maximum(distance - alpha, 0)
    return np.asarray(-np.square(np.minimum(distance, alpha)) / 2 - n * np.log1p(beyond * (alpha / n)))


def _tailed_integral(distance: Floats, alpha: Floats, n: Floats) -> Floats:
    """The integral of the exponential of `_log_tailed`, from the peak to a distance of either sign."""
    from scipy.special import erf, exprel

    logs = np.log1p(np.maximum(distance - alpha, 0) * (alpha / n))
    tail = np.exp(-(alpha**2) / 2) * (n / alpha) * logs * exprel((1 - n) * logs)
    return np.asarray(math.sqrt(math.pi / 2) * erf(np.minimum(distance, alpha) / math.sqrt(2)) + tail)


def _difference(upper: Floats, lower: Floats) -> Floats:
    """NaN where rounding leaves too few digits."""
    return np.where(np.abs(upper - lower) > 1e-9, np.abs(upper - lower), np.nan)


def _crystal_ball_integral(
    low: float, high: float, mean: Floats, sigma: Floats, alpha: Floats, n: Floats
) -> Floats:
    ends = (
        _tailed_integral((mean - x) * (np.copysign(1, alpha) / sigma), np.abs(alpha), n) for x in (low, high)
    )
    return sigma * _difference(*ends)


def _crystal_ball(
    x: Floats, low: float, high: float, mean: Floats, sigma: Floats, alpha: Floats, n: Floats
) -> Floats:
    return np.exp(_log_tailed((mean - x) * (np.copysign(1, alpha) / sigma), np.abs(alpha), n))


def _tail_at(x: Floats | float, mean: Floats, tails: Sequence[Floats]) -> tuple[Floats, Floats]:
    alpha_low, n_low, alpha_high, n_high = tails
    above = x > mean
    return np.where(above, alpha_high, alpha_low), np.where(above, n_high, n_low)


def _double_crystal_ball(
    x: Floats, low: float, high: float, mean: Floats, sigma: Floats, *tails: Floats
) -> Floats:
    return np.exp(_log_tailed(np.abs(x - mean) / sigma, *_tail_at(x, mean, tails)))


def _double_crystal_ball_integral(
    low: float, high: float, mean: Floats, sigma: Floats, *tails: Floats
) -> Floats:
    ends = (
        np.sign(x - mean) * _tailed_integral(np.abs(x - mean) / sigma, *_tail_at(x, mean, tails))
        for x in (low, high)
    )
    return sigma * _difference(*ends)
