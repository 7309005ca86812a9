"""A model given by the user's own log-density and simulator."""

import copy
import functools
import math
import numbers
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.models.custom_coordinates import NuisancePriors
from refprior.models.priors import Fixed, Free, as_nuisance_prior
from refprior.models.priors.flat import refuse_free
from refprior.models.protocol import Capabilities
from refprior.models.scores import Scores, simulated_scores
from refprior.models.wording import prior_words
from refprior.numerics.arrays import Floats
from refprior.numerics.axis import Unbounded
from refprior.numerics.ranges import as_range


class CustomModel(Capabilities):
    """Any model with one parameter of interest, θ. Nuisances reach each function by keyword.

    Parameters
    ----------
    logpdf
        ``logpdf(data, theta, **nuisances)``: the log-density of the whole data set, and ``-inf`` for
        impossible data. Terms that depend on the data alone may be left out. If it also takes
        arrays of parameters and returns one value for each, that is noticed and used.
    sample
        ``sample(theta, rng, **nuisances)``: one simulated data set, drawn with ``rng`` alone.
    support
        The ends of θ's range; either may be infinite.
    null
        The value of θ that means no signal, for significances, searches and Bayes factors.
    nuisances
        The prior of each nuisance by name: a `Gamma`, a continuous SciPy distribution, one of
        `refprior.priors`, a number to fix it, or, for Method 2, a function of θ that returns a distribution.
    information
        ``information(theta, **nuisances)``: the Fisher information on θ at fixed nuisances.
        It replaces simulation wherever that is the information needed.
    compact_sets
        ``compact_sets(size, **nuisances)``: the ends of θ's range in the compact set of that size.
        They must grow to the whole support with ``size``. Only Method 1 with nuisances uses them.
    constructive
        Use the constructive definition of the reference prior even if the model looks regular.
    guess
        Values of θ near which the likelihood may peak, added to the search.

    References
    ----------
    Demortier, Jain and Prosper, Phys. Rev. D 82, 034002 (2010).
    """

    has_joint_information = False
    """Whether ``information`` gives one prior for θ and some nuisances, so that none is normalised alone."""

    is_regular = False
    """Whether the support of the data is known not to move, although some values of θ allow no data."""

    information_accuracy = 0.0
    """The relative error of the root of ``information``, if that is itself a numerical integral."""

    has_asimov_data = False
    """Whether the log-likelihood of `expected_data` is, up to a constant, its mean over simulated data."""

    def __init__(
        self,
        logpdf: Callable[..., Any],
        sample: Callable[..., Any],
        support: tuple[float, float] = (0.0, math.inf),
        *,
        null: float | None = None,
        nuisances: Mapping[str, Any] | None = None,
        information: Callable[..., Any] | None = None,
        compact_sets: Callable[..., tuple[float, float]] | None = None,
        constructive: bool = False,
        guess: Any = (),
    ) -> None:
        optional = {"information": information, "compact_sets": compact_sets}
        given = {"logpdf": logpdf, "sample": sample} | {k: f for k, f in optional.items() if f is not None}
        for name, function in given.items():
            if not callable(function):
                raise InputError(f"{name} is {reprlib.repr(function)}; give a function")
        self.logpdf, self.sample = logpdf, sample
        self.information, self.compact_sets, self.constructive = information, compact_sets, constructive
        self.support = as_range(support, "support")
        self.null = None if null is None else float(self._within_support(null, "null", single=True)[0])
        self.guess = self._within_support(guess, "guess", single=False)
        if not isinstance(nuisances, Mapping | None) or not all(isinstance(k, str) for k in nuisances or ()):
            raise InputError(f"nuisances is {reprlib.repr(nuisances)}; give a dictionary of priors by name")
        self._adopt(nuisances or {})

    def _adopt(self, nuisances: Mapping[str, Any]) -> None:
        """Take these priors. A nuisance that is known exactly is bound to the functions, and is none."""
        read = {name: read_prior(given, name) for name, given in nuisances.items()}
        self.priors = {name: prior for name, prior in read.items() if not isinstance(prior, Fixed)}
        if known := {name: prior.value for name, prior in read.items() if name not in self.priors}:
            for name in ("logpdf", "sample", "information", "compact_sets"):
                if (function := getattr(self, name)) is not None:
                    setattr(self, name, functools.partial(function, **known))
        self.nuisance_names = tuple(self.priors)
        self.dependent_names = tuple(k for k, prior in self.priors.items() if _is_function(prior))
        self.free = {k: prior for k, prior in self.priors.items() if isinstance(prior, Free)}
        self._fixed = NuisancePriors({k: p for k, p in self.priors.items() if not _is_function(p)})

    def with_priors(self, priors: Mapping[str, Any]) -> "CustomModel":
        """This model with other priors for some nuisances, by name. A number holds one at that value."""
        if unknown := [name for name in priors if name not in self.priors]:
            raise InputError(f"no nuisance is called {unknown[0]!r}; the model has {self.nuisance_names}")
        other = copy.copy(self)
        other._adopt(self.priors | dict(priors))
        return other

    @property
    def typical(self) -> float:
        """A value inside the support, for when no data point to one."""
        return float(self.guess[0] if self.guess.size else Unbounded(*self.support).value(0.0))

    def priors_at(self, strength: float) -> NuisancePriors:
        """The nuisances' priors given θ."""
        if not self.dependent_names:
            return self._fixed
        try:
            with np.errstate(all="ignore"):
                given = {name: self.priors[name](strength) for name in self.dependent_names}
                return NuisancePriors(self.priors | given)
        except (ArithmeticError, ValueError) as error:
            raise InputError(f"the nuisances' priors fail at theta={float(strength)!r}: {error}") from error

    def sampling_priors_at(self, strength: float) -> NuisancePriors:
        """The same, in the coordinates that suit integration."""
        return self.priors_at(strength) if self.dependent_names else self._fixed.straightened

    def validate(self, observed: Any) -> Any:
        """The data as they are, except that a list of numbers becomes an array."""
        data = _as_data(observed)
        if data is None:
            raise InputError("observed is None; give the data that logpdf takes")
        if (
            isinstance(data, float | np.ndarray)
            and np.asarray(data).dtype.kind == "f"
            and np.isnan(data).any()
        ):
            place = f"[{', '.join(map(str, np.argwhere(np.isnan(data))[0]))}]" if np.ndim(data) else ""
            raise InputError(f"observed{place} is NaN; remove it or give its value")
        return data

    def central_nuisances(self) -> Floats:
        """The nuisances' central values: a gamma prior's mean, a log-normal's median."""
        priors = self.priors_at(self.typical)
        return priors.values(priors.peak)

    def draw_nuisances(self, strength: float, rng: np.random.Generator) -> Floats:
        """One draw from the nuisances' priors."""
        refuse_free(list(self.free))
        return self.priors_at(strength).quantiles(rng.random(len(self.nuisance_names)))

    def simulate(self, strength: float, nuisances: Floats, rng: np.random.Generator) -> Any:
        """One data set from the user's simulator."""
        named = self.named(nuisances)
        try:
            data = _as_data(self.sample(strength, rng, **named))
        except (ArithmeticError, ValueError, TypeError) as error:
            call = describe_call("sample", strength, named)
            raise InputError(
                f"{call} raised {error!r}; it is called as sample(theta, rng, **nuisances)"
            ) from error
        if data is None:
            raise InputError(f"{describe_call('sample', strength, named)} returned None; return one data set")
        return data

    def log_likelihood(self, observed: Any, strength: float, nuisances: Floats) -> float:
        """The user's log-density, checked. On an end of the support its limit may stand in."""
        named = self.named(nuisances)
        with np.errstate(all="ignore"):
            try:
                return self.checked_logpdf(observed, strength, named)
            except InputError:
                if strength not in self.support:
                    raise
            # Formulas such as 0 × ln 0 fail exactly on an end.
            gap = math.copysign(max(math.ulp(strength), 1e-100), self.typical - strength)
            near, nearer = (self.checked_logpdf(observed, strength + k * gap, named) for k in (16, 1))
        return -math.inf if nearer < near - 1e-3 else nearer

    def scores(self, controls_only: bool) -> Scores:
        assert self.null is not None
        quantiles, size = self.priors_at(self.null).quantiles, len(self.nuisance_names)
        return simulated_scores(quantiles, self.simulate, self.log_likelihood, self.null, self.support, size)

    def describe_priors(self, flat: bool) -> list[tuple[str, str]]:
        return [
            ("user-defined", "depends on the strength")
            if name in self.dependent_names
            else prior_words(as_nuisance_prior(prior, name), flat)
            for name, prior in self.priors.items()
        ]

    def named(self, nuisances: Floats) -> dict[str, Any]:
        """The keyword arguments for a row of nuisances, or for the columns of several rows."""
        return dict(zip(self.nuisance_names, nuisances.T, strict=True)) if self.nuisance_names else {}

    def checked_logpdf(self, data: Any, strength: float, named: dict[str, Any]) -> float:
        """One call of the user's function; any fault raises an error that shows the arguments."""
        try:
            value = self.logpdf(data, np.float64(strength), **named)
        except (ArithmeticError, ValueError, TypeError) as error:
            raise InputError(
                f"{describe_call('logpdf', strength, named, data)} raised {error!r}; it is called as "
                "logpdf(data, theta, **nuisances), and must return -inf for impossible data"
            ) from error
        if isinstance(value, float) and value < math.inf:
            return float(value)
        result = np.asarray(value)
        if result.dtype.kind not in "fiu":
            fault = f"{reprlib.repr(value)}; return a number"
        elif result.size != 1:
            fault = f"an array of shape {result.shape}; return one number, the sum over the data set"
        elif not result.item() < math.inf:
            fault = f"{result.item()}; return a finite number, or -inf for impossible data"
        else:
            return float(result.item())
        raise InputError(f"{describe_call('logpdf', strength, named, data)} returned {fault}")

    def _within_support(self, values: Any, name: str, single: bool) -> Floats:
        try:
            array = np.array([float(values)] if single else values, float).ravel()
        except (TypeError, ValueError):
            array = np.array([math.nan])
        low, high = self.support
        if not (np.isfinite(array) & (low <= array) & (array <= high)).all():
            raise InputError(
                f"{name} is {reprlib.repr(values)}; give a number in the support, {self.support}"
            )
        return array if single else array[(low < array) & (array < high)]

    def __repr__(self) -> str:
        nuisances = f"; nuisances {', '.join(self.nuisance_names)}" if self.nuisance_names else ""
        return f"CustomModel(theta from {self.support[0]:g} to {self.support[1]:g}{nuisances})"


def describe_call(name: str, strength: float, named: Mapping[str, Any], *data: Any) -> str:
    """A call of a user's function, as messages show it."""
    with np.printoptions(threshold=8, legacy="1.25"):
        arguments = [f"data={' '.join(repr(item).split())[:200]}" for item in data]
    arguments += [f"{key}={float(value)!r}" for key, value in [("theta", strength), *named.items()]]
    return f"{name}({', '.join(arguments)})"


def read_prior(given: Any, name: str) -> Any:
    """A nuisance's checked prior, or the function of θ that gives it."""
    return given if _is_function(given) else as_nuisance_prior(given, f"the prior on {name}")


def _is_function(prior: Any) -> bool:
    """Whether a nuisance's prior was given as a function of θ."""
    return callable(prior) and not hasattr(prior, "logpdf") and not hasattr(prior, "logpmf")


def _as_data(data: Any) -> Any:
    if isinstance(data, list) and all(isinstance(item, numbers.Real) for item in data):
        return np.array(data)
    return data
