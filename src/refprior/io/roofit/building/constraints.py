"""Constraint terms, at their global observables' values, as the priors of their parameters."""

import math
from collections.abc import Mapping

import numpy as np

from refprior.io.roofit.building.functions import Functions
from refprior.io.roofit.graph import Density, Standard, Variable
from refprior.models.algebra import degree, exponent_of, straight_line
from refprior.models.formulas import Term, apply, evaluate, names_in, total
from refprior.models.names import listed
from refprior.models.priors import GammaPrior, LogNormal, Normal, NuisancePrior, Uniform

# A range that lies so many widths from a normal's mean cuts off nothing that matters.
_FAR = 5.0
_MOST_CORRELATED = 100


def prior_from(node: Standard, functions: Functions) -> tuple[str, NuisancePrior] | None:
    """The one parameter that a pdf constrains, and its prior. None if it has no such form."""
    terms = {key: functions.term(term) for key, term in {"x": node.x, **node.parameters}.items()}
    if len(names := names_in(*terms.values())) != 1 or names[0] == functions.context.strength:
        return None
    variable = functions.context.variables[names[0]]
    prior = _prior(node, terms, names[0], variable.low, variable.high)
    return None if prior is None else (names[0], prior)


def _prior(
    node: Standard, terms: Mapping[str, Term], name: str, low: float, high: float
) -> NuisancePrior | None:
    known = {key: term for key, term in terms.items() if isinstance(term, float)}
    varied = [key for key in terms if key not in known]
    if node.family in ("gaussian", "bifurcated_gaussian"):
        if not {"x", "mean"}.issuperset(varied):
            return None
        if not (line := straight_line(apply("-", terms["x"], terms["mean"]), name)):
            return None
        sides = [
            abs(known.get(key, known.get("sigma", 0.0)) / line[1]) for key in ("sigma_low", "sigma_high")
        ]
        below, above = sides if line[1] > 0 else reversed(sides)
        return Normal(-line[0] / line[1] + 0.0, above, low, high, None if below == above else below)
    offset, slope = straight_line(terms[varied[0]], name) or (0.0, 0.0)
    if len(varied) > 1 or slope <= 0 or offset != known.get("location", 0.0):
        return None
    match node.family, varied[0]:
        case "poisson", "mean":
            return GammaPrior(count_of(node, known["x"]) + 1, slope, max(low, 0.0), high)
        case "gamma", "x" if known["scale"] > 0:
            return GammaPrior(known["shape"], slope / known["scale"], max(low, 0.0), high)
        case "lognormal", "x" if known["kappa"] > 0:
            return LogNormal(known["median"] / slope, abs(math.log(known["kappa"])), low, high)
        case "lognormal", "median" if known["kappa"] > 0:
            # As a function of its median, the density lacks the factor 1 / x of a log-normal one.
            spread = abs(math.log(known["kappa"]))
            return LogNormal(known["x"] / slope * math.exp(min(spread**2, 700)), spread, low, high)
    return None


def count_of(node: Standard, x: float) -> float:
    """The count that a Poisson pdf takes."""
    return float(math.floor(x)) if node.rounded and math.isfinite(x) else x


def product_of(first: NuisancePrior, second: NuisancePrior) -> NuisancePrior | None:
    """The prior of two constraints on one parameter, where it is of a known kind."""
    if isinstance(first, Uniform) or isinstance(second, Uniform):
        return second if isinstance(first, Uniform) else first
    if isinstance(first, Normal) and isinstance(second, Normal) and not (first.sd_below or second.sd_below):
        weights = first.sd**-2, second.sd**-2
        mean = (first.mean * weights[0] + second.mean * weights[1]) / sum(weights)
        return Normal(mean, sum(weights) ** -0.5, first.low, first.high)
    if isinstance(first, GammaPrior) and isinstance(second, GammaPrior):
        return GammaPrior(first.shape + second.shape - 1, first.rate + second.rate, first.low, first.high)
    return None


def decorrelated(name: str, node: Density, functions: Functions) -> dict[str, Term] | None:
    """The parameters of a multivariate normal as sums of new, independent ones; None for another pdf."""
    context, exponent = functions.context, exponent_of(functions.term(node.term))
    names = () if exponent is None else names_in(exponent)
    if (
        exponent is None
        or degree(exponent) != 2
        or not 1 < len(names) <= _MOST_CORRELATED
        or context.strength in names
    ):
        return None
    values, low, high = np.array([context.variables[each][:3] for each in names]).T

    def at(steps: np.ndarray) -> np.ndarray:
        return np.asarray(
            evaluate(exponent, dict(zip(names, np.moveaxis(values + steps, -1, 0), strict=True)))
        )

    # Differences are exact for a quadratic.
    units = np.eye(len(names))
    precision = at(units)[:, None] + at(units) - at(units[:, None] + units) - at(0 * values)
    if not np.isfinite(precision).all() or np.linalg.eigvalsh(precision)[0] <= 0:
        return None
    covariance = np.linalg.inv(precision)
    means, widths = values + covariance @ (at(units) - at(-units)) / 2, np.sqrt(np.diag(covariance))
    for each, room in zip(names, np.round(np.minimum(means - low, high - means) / widths, 6), strict=True):
        if room < _FAR or context.choices.names(each):
            fault = (
                f"is not {_FAR:g} widths from the ends of its range"
                if room < _FAR
                else "is frozen or given a prior"
            )
            raise functions.error(name, f"correlates {each}, which {fault}; widen or leave it")
    own = [f"{name}[{k}]" for k in range(len(names))]
    context.priors |= dict.fromkeys(own, Normal())
    context.variables |= dict.fromkeys(own, Variable(0.0, -math.inf, math.inf))
    context.note(
        f"{name} correlates {listed(names, 5)}. They are their means plus the covariance's Cholesky "
        "factor times "
        f"the unit normals {name}[0] and so on."
    )
    rows = zip(names, means.tolist(), np.linalg.cholesky(covariance).tolist(), strict=True)
    return {
        each: total([mean, *(apply("*", *pair) for pair in zip(row, own, strict=True))])
        for each, mean, row in rows
    }
