"""The experiments that a study repeats: how their nuisances are drawn."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from refprior.engines.protocol import Engine
from refprior.errors import InputError
from refprior.inference.posteriors import checked_strengths
from refprior.models.counting import CountingModel
from refprior.models.gamma import Gamma
from refprior.models.protocol import Model
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import generator

EnsembleName: TypeAlias = Literal["prior", "postfit", "fixed"]
Draw: TypeAlias = Callable[[float, np.random.Generator], Floats]

_POSTERIOR_DRAWS = 8000


@dataclass(frozen=True)
class Population:
    """Repetitions of an experiment at any true strength.

    Attributes
    ----------
    description
        The sentence that tells a reader where the nuisances come from.
    draw
        One set of nuisances, given the strength.
    single_bin
        A one-bin model whose prior-predictive counts these are, if there is one.
    held
        The bins that keep their observed counts, and the counts.
    predictive
        Whether the data sets follow the engine's marginal likelihood at every strength.
    fitted_to
        The data of a post-fit population.
    """

    model: Model
    name: EnsembleName
    description: str
    draw: Draw
    single_bin: CountingModel | None = None
    held: tuple[NDArray[np.bool_], Floats] | None = None
    predictive: bool = False
    fitted_to: Any = None

    def as_analysed(self, simulated: Any) -> Any:
        """A simulated data set with the control channels' real counts put back."""
        return simulated if self.held is None else np.where(*self.held, simulated)

    def counts(self, strength: float, size: int, rng: np.random.Generator) -> Floats:
        """Many data sets of a binned model, as analysed, by [data set, bin]. No two share their nuisances."""
        model: Any = self.model
        if isinstance(self.draw, _Bank):
            nuisances = self.draw.sample(size, rng)
        elif self.name == "prior" and hasattr(model, "draw_many"):
            nuisances = model.draw_many(strength, size, rng)
        else:
            nuisances = np.array([self.draw(strength, rng) for _ in range(size)])
        if isinstance(model, CountingModel):
            means = np.array([model.expected_counts(strength, row) for row in nuisances])
        else:
            means = model.expected_counts(strength, nuisances)
        return np.asarray(self.as_analysed(rng.poisson(np.maximum(means, 0.0))), float)


def population_for(
    engine: Engine,
    observed: Any = None,
    name: EnsembleName | None = None,
    *,
    blind: bool = False,
    nuisances: Mapping[str, float] | None = None,
    seed: int = 0,
) -> Population:
    """The named population; by default the a-priori one where it exists, else the post-fit one."""
    if name is not None and name not in get_args(EnsembleName):
        raise InputError(f"ensemble is {name!r}; choose 'prior', 'postfit' or 'fixed'")
    if nuisances and name not in (None, "fixed"):
        raise InputError(
            f"the {name!r} ensemble draws its own nuisances; choose 'fixed' to give their values"
        )
    if name == "fixed" or nuisances:
        return _fixed(engine.model, nuisances or {})
    if name == "postfit":
        if blind:
            raise InputError("the post-fit ensemble depends on every count; a blind study needs 'prior'")
        return _postfit(engine, observed, seed)
    controls = getattr(engine.model, "control_bins", None)
    if controls is not None and controls.any():
        return _controlled(engine, observed, controls, seed)
    try:
        return _prior(engine.model)
    except InputError:
        if name == "prior" or blind or observed is None:
            raise
    return _postfit(engine, observed, seed, " A-priori toys need proper priors or named control channels.")


def _prior(model: Model) -> Population:
    model.draw_nuisances(_some_strength(model), generator(0))  # Refuses improper priors.
    description = (
        "A-priori ensemble: each experiment draws its nuisances from their priors; no counts are used."
    )
    return Population(
        model, "prior", description, model.draw_nuisances, as_single_bin(model), predictive=True
    )


def _fixed(model: Model, given: Mapping[str, float]) -> Population:
    values, names = np.array(model.central_nuisances(), float), model.nuisance_names
    for name, value in given.items():
        if name not in names:
            known = ", ".join(names[:12]) + ", …" * (len(names) > 12) or "none"
            raise InputError(f"no nuisance is called {name!r}; the model has: {known}")
        if not np.isfinite(value) or (value < 0 and isinstance(model, CountingModel)):
            raise InputError(f"nuisance {name!r} is {value:g}; give a finite value that it can take")
        values[names.index(name)] = value
    truth = None
    if single := as_single_bin(model):
        yields = single.means.copy()
        yields[single.sds > 0] = values
        truth = CountingModel(yields[0, 0], yields[0, 1:].sum())
    stated = "".join(f"{name} = {value:g}, " for name, value in given.items())
    description = (
        f"Fixed ensemble: every experiment has {stated}{'the other' if given else 'the'} nuisances at their "
        "central values, and is analysed with the same priors."
    )
    return Population(model, "fixed", description, lambda strength, rng: values, truth)


def _postfit(engine: Engine, observed: Any, seed: int, reason: str = "") -> Population:
    if observed is None:
        raise InputError("the post-fit ensemble needs the observed data; give them, or choose 'prior'")
    observed = engine.model.validate(observed)
    truth, single = None, as_single_bin(engine.model)
    if single and np.count_nonzero(single.means[0, 1:]) == 1 and single.sds[0, 1:].any():
        mean, variance = single.means[0, 1:].sum(), single.sds[0, 1:].sum() ** 2
        shape, rate = mean**2 / variance + observed[0], mean / variance + 1
        truth = CountingModel(single.signal, Gamma(shape / rate, np.sqrt(shape) / rate))
    elif single and not single.sds[0, 1:].any():
        truth = single
    description = (
        "Post-fit ensemble: each experiment draws its nuisances from the background-only posterior of the "
        f"observed data, and is analysed with the original priors.{reason}"
    )
    draw = _Bank(partial(engine.null_nuisances, observed), seed)
    return Population(engine.model, "postfit", description, draw, truth, fitted_to=observed)


def _controlled(engine: Any, observed: Any, controls: NDArray[np.bool_], seed: int) -> Population:
    if observed is None:
        raise InputError("toys are conditioned on the control channels; give the observed data")
    # Nothing past this line can see a signal region's count.
    counts = engine.model.validate(np.where(controls, observed, 0.0))
    description = (
        "A-priori ensemble: each experiment keeps the control channels' counts and draws its nuisances from "
        "their background-only posterior; no other counts are used."
    )
    draw = _Bank(partial(engine.control_nuisances, counts), seed)
    contaminated = engine.model.yields(engine.model.central_nuisances())[0][controls].any()
    return Population(
        engine.model, "prior", description, draw, held=(controls, counts), predictive=not contaminated
    )


class _Bank:
    """A posterior is sampled once, on first use, and toys pick from its draws."""

    def __init__(self, sample: Callable[[int, np.random.Generator], Floats], seed: int) -> None:
        self.sample, self._seed = sample, seed
        self._draws: Floats | None = None

    def __call__(self, strength: float, rng: np.random.Generator) -> Floats:
        if self._draws is None:
            self._draws = self.sample(_POSTERIOR_DRAWS, generator(self._seed, 0))
        return np.asarray(self._draws[rng.integers(_POSTERIOR_DRAWS)])


def as_single_bin(model: Model) -> CountingModel | None:
    """The model if it is a single count, whose studies are exact sums."""
    return model if isinstance(model, CountingModel) and model.bins == 1 else None


def null_of(model: Model) -> float:
    """The strength that means no signal."""
    if model.null is None:
        raise InputError("the model has no value that means 'no signal'; give it one with null=")
    return model.null


def true_strengths(model: Model, strengths: Any) -> Floats:
    """At least one true strength, as an array, each within the model's support."""
    try:
        values = np.array(strengths, float)
    except (TypeError, ValueError):
        raise InputError(f"strength is {strengths!r}; give a number or a list of numbers") from None
    if not values.size:
        raise InputError("no strength is given; give at least one")
    return checked_strengths(model, values)


def _some_strength(model: Model) -> float:
    low, high = model.support
    if model.null is not None:
        return model.null
    return (low + high) / 2 if np.isfinite([low, high]).all() else min(max(0.0, low + 1), high - 1)
