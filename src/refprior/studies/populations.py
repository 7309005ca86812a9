"""The experiments that a study repeats: how their nuisances are drawn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from refprior.engines.protocol import Controls, Engine, ExactCounts
from refprior.engines.select import PriorLike, engine_for
from refprior.errors import InputError
from refprior.inference.posteriors import checked_strengths
from refprior.models.flat_priors import outweighed, unmeasured_ranges
from refprior.models.names import listed
from refprior.models.protocol import Model
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import generator

EnsembleName: TypeAlias = Literal["prior", "postfit", "fixed"]
Draw: TypeAlias = Callable[[float, np.random.Generator], Floats]

_POSTERIOR_DRAWS = 8000
_CENTRAL_DRAWS = 2000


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
        The exact distribution of the data, if they are a single count that has one.
    held
        The control bins, and their observed counts. These are the background's events in every
        experiment, as the nuisances are drawn given them. A signal's events come on top.
    predictive
        Whether the data sets follow the engine's marginal likelihood at every strength.
    fitted_to
        The data of a post-fit population.
    """

    model: Model
    name: EnsembleName
    description: str
    draw: Draw
    single_bin: ExactCounts | None = None
    held: tuple[NDArray[np.bool_], Floats] | None = None
    predictive: bool = False
    fitted_to: Any = None
    controls: Controls | None = None

    def simulate(self, strength: float, nuisances: Floats, rng: np.random.Generator) -> Any:
        """One data set."""
        return self._with_controls(self.model.simulate(strength, nuisances, rng), strength, nuisances, rng)

    def nuisances(self, strength: float, size: int, rng: np.random.Generator) -> Floats:
        """Many draws, by [draw, nuisance]. No two are copies of one draw from a posterior."""
        if isinstance(self.draw, _PosteriorSample):
            return self.draw.sample(size, rng)
        if self.draw == self.model.draw_nuisances:
            return self.model.draw_many(strength, size, rng)
        return np.array([self.draw(strength, rng) for _ in range(size)])

    def means(self, strength: float, nuisances: Floats) -> Floats:
        """A binned model's expected counts, with the bins in place of the nuisances on the last axis."""
        binned = self.model.as_bins()
        assert binned is not None
        return np.asarray(np.maximum(binned.expected_counts(strength, nuisances), 0.0))

    def counts(self, strength: float, size: int, rng: np.random.Generator) -> Floats:
        """Many data sets of a binned model, by [data set, bin]."""
        nuisances = self.nuisances(strength, size, rng)
        counts = rng.poisson(self.means(strength, nuisances))
        return np.asarray(self._with_controls(counts, strength, nuisances, rng), float)

    def log_probabilities(self, counts: Floats, strength: float, nuisances: Floats) -> Floats:
        """Of the bins that aren't held, by [row of counts, row of nuisances]."""
        from scipy.special import gammaln

        varying = slice(None) if self.held is None else ~self.held[0]
        counts, means = counts[:, varying], self.means(strength, nuisances)[:, varying]
        logs = counts @ np.log(np.maximum(means, 1e-300)).T - means.sum(axis=1)
        return np.asarray(logs - gammaln(counts + 1).sum(axis=1, keepdims=True))

    def _with_controls(self, data: Any, strength: float, nuisances: Floats, rng: np.random.Generator) -> Any:
        if self.held is None:
            return data
        bins, counts = self.held
        if strength != (null := self.model.null or 0.0):
            background = self.means(null, nuisances)
            change = (self.means(strength, nuisances) - background) * bins
            # A signal that lowers a bin's mean takes each of the background's events with the same chance.
            loss = np.maximum(-change, 0.0) / np.maximum(background, 1e-300)
            counts = counts + rng.poisson(np.maximum(change, 0.0)) - rng.binomial(counts.astype(int), loss)
        return np.where(bins, counts, data)


def experiments_for(
    model: Model, prior: PriorLike, observed: Any, name: EnsembleName | None, *, blind: bool, **choices: Any
) -> tuple[Engine, Population]:
    """The engine that analyses a study's experiments, and their `population_for`.

    The experiments of a blinded model cover the blind window too. Only their nuisances come from its
    sidebands, where those would otherwise come from all the data.
    """
    engine = engine_for(model, prior)
    if not engine.model.is_blinded:
        return engine, population_for(engine, observed, name, blind=blind, **choices)
    blind = blind and not engine.model.has_only_sidebands
    population = population_for(engine, observed, name, blind=blind, **choices)
    whole = engine_for(engine.model.unblinded(), prior)
    if population.name != "postfit":
        return whole, replace(population, model=whole.model)
    description = (
        "Post-fit ensemble: each experiment draws its nuisances from the background-only posterior of the "
        "data outside the blind window, and covers that window too."
    )
    return whole, Population(whole.model, "postfit", description, population.draw)


def population_for(
    engine: Engine,
    observed: Any = None,
    name: EnsembleName | None = None,
    *,
    blind: bool = False,
    nuisances: Mapping[str, float] | None = None,
    seed: int = 0,
) -> Population:
    """The named population; by default the a-priori one where it exists, else the post-fit one.

    A flat prior that the data far outweigh is a fit range, so its parameter counts as free.
    """
    if name is not None and name not in get_args(EnsembleName):
        raise InputError(f"ensemble is {name!r}; choose 'prior', 'postfit' or 'fixed'")
    if nuisances and name not in (None, "fixed"):
        raise InputError(
            f"the {name!r} ensemble draws its own nuisances; choose 'fixed' to give their values"
        )
    if name == "fixed" or nuisances:
        given = dict(nuisances or {})
        return _fixed(engine, given | _fitted_centres(engine, observed, given, blind, seed))
    if name == "postfit":
        if blind:
            raise InputError("the post-fit ensemble depends on every count; a blind study needs 'prior'")
        return _postfit(engine, observed, seed)
    try:
        controls = engine.controls()
    except InputError:
        if name == "prior" or blind or observed is None:
            raise
        return _postfit(engine, observed, seed, " This model's toys can't be held to control channels alone.")
    if controls and (binned := engine.model.as_bins()):
        return _controlled(engine.model, observed, controls, binned.control_bins, seed)
    try:
        population = _prior(engine)
    except InputError:
        if name == "prior" or blind or observed is None:
            raise
        return _postfit(
            engine, observed, seed, " A-priori toys need proper priors or named control channels."
        )
    if not (wide := outweighed(engine.model)):
        return population
    if name == "prior" or blind or observed is None:
        raise _no_prediction(engine.model, wide, postfit=name != "prior" and not blind)
    reason = (
        f" The data far outweigh the flat prior on {listed(wide)}, so its range is taken as no prediction."
    )
    return _postfit(engine, observed, seed, reason)


def _no_prediction(model: Model, names: Sequence[str], postfit: bool = False) -> InputError:
    remedies = ["give the observed data"] * postfit + ["give it a prior that says what is known of it"]
    remedies += ["name the control channels that measure it"] * (model.as_bins() is not None)
    return InputError(
        f"{listed(names)}: the data far outweigh this flat prior, so its range is no prediction to draw toys "
        f"from; {', '.join(remedies)}, or fix its value"
    )


def _fitted_centres(
    engine: Engine, observed: Any, given: Mapping[str, float], blind: bool, seed: int
) -> dict[str, float]:
    """Background-only medians in place of the middles of wide flat ranges, which move as those widen.

    A range that is symmetric about zero is a pull about the nominal prediction, and keeps its middle.
    """
    names, centres = engine.model.nuisance_names, engine.model.central_nuisances()
    wide = [name for name in outweighed(engine.model) if name not in given and centres[names.index(name)]]
    if not wide:
        return {}
    population = population_for(engine, observed, blind=blind)
    draws = population.nuisances(_some_strength(engine.model), _CENTRAL_DRAWS, generator(seed, 0))
    return {name: float(np.median(draws[:, names.index(name)])) for name in wide}


def _prior(engine: Engine) -> Population:
    model = engine.model
    model.draw_nuisances(_some_strength(model), generator(0))  # Refuses improper priors.
    description = (
        "A-priori ensemble: each experiment draws its nuisances from their priors; no counts are used."
    )
    return Population(
        model, "prior", description, model.draw_nuisances, as_single_bin(engine), predictive=True
    )


def _fixed(engine: Engine, given: Mapping[str, float]) -> Population:
    model = engine.model
    values, names = np.array(model.central_nuisances(), float), model.nuisance_names
    for name, value in given.items():
        if name not in names:
            known = ", ".join(names[:12]) + ", …" * (len(names) > 12) or "none"
            raise InputError(f"no nuisance is called {name!r}; the model has: {known}")
        if not np.isfinite(value) or value < model.least_nuisance:
            raise InputError(f"nuisance {name!r} is {value:g}; give a finite value that it can take")
        values[names.index(name)] = value
    single = as_single_bin(engine)
    truth = single and single.fixed_at(values)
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
    single = as_single_bin(engine)
    truth = single and single.given(observed[0])
    description = (
        "Post-fit ensemble: each experiment draws its nuisances from the background-only posterior of the "
        f"observed data, and is analysed with the original priors.{reason}{_on_the_null(engine.model)}"
    )
    draw = _PosteriorSample(partial(engine.null_nuisances, observed), seed)
    return Population(engine.model, "postfit", description, draw, truth, fitted_to=observed)


def _on_the_null(model: Model) -> str:
    return (
        f" Background-only here means {model.parameter} = {model.null:g}."
        if model.parameter and model.null
        else ""
    )


def _controlled(
    model: Model, observed: Any, controls: Controls, bins: NDArray[np.bool_], seed: int
) -> Population:
    if observed is None:
        raise InputError("toys are conditioned on the control channels; give the observed data")
    if loose := unmeasured_ranges(model):
        raise _no_prediction(model, loose)
    if np.shape(observed) != bins.shape:  # They hold masked bins too, or come by channel.
        observed = model.validate(observed)
    # Nothing past this line can see a signal region's count.
    counts = model.validate(np.where(bins, observed, 0.0))
    description = (
        "A-priori ensemble: each experiment keeps the control channels' counts and draws its nuisances from "
        "their background-only posterior; no other counts are used."
    )
    draw = _PosteriorSample(partial(controls.posterior_draws, counts), seed)
    description += " An injected signal adds its events to those channels too." * controls.expect_signal
    description += _on_the_null(model)
    return Population(
        model,
        "prior",
        description,
        draw,
        held=(bins, counts),
        predictive=not controls.expect_signal,
        controls=controls,
    )


def for_coverage(population: Population, seed: int) -> Population:
    """The population itself, unless it holds control counts that say something about the strength.

    A region covers on average over those counts, not given them: if they fluctuated down, every limit would
    be too low. So they are simulated too, and tell only where the free parameters lie.
    """
    model, controls = population.model, population.controls
    if controls is None or population.predictive:
        return population
    free = [*model.free_names, *outweighed(model)]
    columns = [name not in free for name in model.nuisance_names]

    def sample(size: int, rng: np.random.Generator) -> Floats:
        draws = population.nuisances(0.0, size, rng)
        draws[:, columns] = controls.prior_draws(free, size, rng)
        return draws

    description = (
        "A-priori ensemble: each experiment draws its nuisances from their priors, and any free parameters "
        "from the control channels' background-only posterior; no other counts are used. The control "
        "channels expect signal, so they are simulated like the others."
    )
    return Population(model, "prior", description, _PosteriorSample(sample, seed))


class _PosteriorSample:
    """A posterior is sampled once, on first use, and toys pick from its draws."""

    def __init__(self, sample: Callable[[int, np.random.Generator], Floats], seed: int) -> None:
        self.sample, self._seed = sample, seed
        self._draws: Floats | None = None

    def __call__(self, strength: float, rng: np.random.Generator) -> Floats:
        if self._draws is None:
            self._draws = self.sample(_POSTERIOR_DRAWS, generator(self._seed, 0))
        return np.asarray(self._draws[rng.integers(_POSTERIOR_DRAWS)])


def as_single_bin(engine: Engine) -> ExactCounts | None:
    """The distribution of the data if they are a single count, whose studies are exact sums."""
    exact = engine.exact_counts()
    return exact if exact and exact.bins == 1 else None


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
