"""Choose the engine for a model, and read the user's choice of prior."""

import importlib
import math
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import numpy as np

from refprior.engines.protocol import Engine, ExactCounts, Fitting, Prior
from refprior.engines.truncation import check_range
from refprior.errors import InputError
from refprior.models.gamma import Gamma
from refprior.models.protocol import Model
from refprior.numerics.arrays import Floats

PriorLike: TypeAlias = str | Prior | Callable[[Any], Any] | Any

# By name, so that a run loads only the kernels it needs. Each module has `make_engine`.
_ENGINES = {
    "CountingModel": "refprior.engines.counting.engine",
    "TemplateModel": "refprior.engines.sampled.engine",
    "UnbinnedModel": "refprior.engines.unbinned.choice",
    "JointModel": "refprior.engines.unbinned.choice",
    "InterestModel": "refprior.engines.interests.engine",
    "CustomModel": "refprior.engines.custom.engine",
    "AveragedModel": "refprior.engines.averaged.engine",
}


def engine_for(model: Model, prior: PriorLike = "method1") -> Engine:
    """The exact engine where there is one, a sampled one otherwise."""
    model, chosen = as_model(model), as_prior(prior)
    check_range(chosen, model.support)
    return chosen.attach(_made(model, chosen))


def _made(model: Model, prior: Prior) -> Engine:
    engines = [_made(own, prior) for own in model.alternatives.values()]
    return cast(Engine, importlib.import_module(_module_for(model)).make_engine(model, prior, *engines))


def fitting_for(model: Model) -> Fitting:
    """The means to fit a model's nuisances."""
    return cast(Fitting, importlib.import_module("refprior.engines.fitting").ModelFitting(as_model(model)))


def as_model(given: Any) -> Model:
    """The model itself or, for a user's own class, the same as a custom model."""
    if _module_for(given):
        return cast(Model, given)
    from refprior.models.black_box import as_black_box

    return as_black_box(given)


def _module_for(model: Any) -> str:
    return next((_ENGINES[kind.__name__] for kind in type(model).__mro__ if kind.__name__ in _ENGINES), "")


def exact_counts_of(model: Model) -> ExactCounts | None:
    """The exact distribution of a model's counts, if its engine knows it."""
    return engine_for(model).exact_counts() if as_model(model).as_bins() else None


def as_prior(prior: PriorLike) -> Prior:
    """Read a prior's name, a density function, or a distribution with ``logpdf`` and ``support``."""
    if isinstance(prior, Prior):
        return prior
    if isinstance(prior, str) and prior in ("method1", "method2", "flat"):
        return Prior(cast(Any, prior))
    if isinstance(prior, Gamma) or hasattr(prior, "ppf"):
        from refprior.models.priors import as_distribution

        prior = as_distribution(prior, "prior")
    if hasattr(prior, "logpdf"):
        low, high = prior.support() if hasattr(prior, "support") else (-math.inf, math.inf)
        return Prior("user", _UserDensity(prior.logpdf, logarithmic=True), (float(low), float(high)), prior)
    if callable(prior):
        return Prior("user", _UserDensity(prior, logarithmic=False))
    raise InputError(f"prior is {prior!r}; choose 'method1', 'method2', 'flat', or give a density function")


class _UserDensity:
    """The checked logarithm of a user's function, which may or may not take arrays."""

    def __init__(self, function: Callable[[Any], Any], logarithmic: bool) -> None:
        self._function, self._logarithmic = function, logarithmic

    def __call__(self, strengths: Floats) -> Floats:
        with np.errstate(all="ignore"):
            try:
                values = np.broadcast_to(np.asarray(self._function(strengths), float), strengths.shape)
            except (TypeError, ValueError, ArithmeticError):
                values = np.array([self._at(strength) for strength in strengths])
            logs = values if self._logarithmic else np.log(values)
        if (bad := np.flatnonzero(~(logs < np.inf))).size:
            raise InputError(
                f"the prior is {values[bad[0]]} at strength {strengths[bad[0]]:g}; "
                "it must be a finite density that is not negative"
            )
        return logs

    def _at(self, strength: float) -> float:
        try:
            return float(self._function(strength))
        except (TypeError, ValueError, ArithmeticError) as error:
            raise InputError(
                f"the prior fails at strength {strength:g} ({error}); it must give one number for any "
                "strength, as NumPy's functions do"
            ) from error
