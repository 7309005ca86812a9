"""Independent repetitions of a measurement as one measurement."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refprior.engines.protocol import BackgroundTail, Engine, Loss, Marginal, Sampling
from refprior.engines.select import engine_for
from refprior.models.protocol import Capabilities, Model
from refprior.numerics.arrays import Floats
from refprior.studies.populations import Population


def repeated(engine: Engine, population: Population, times: int) -> tuple[Engine, Population]:
    """The engine and the population of so many repetitions, each with its own nuisances.

    Counts become further bins of a multi-count model. For other models, the first repetition's
    reference posterior is updated with the marginal likelihoods of the rest.
    """
    if times == 1:
        return engine, population
    model, joint = engine.model, engine
    if exact := engine.exact_counts():
        joint = engine_for(exact.repeated(times).model, engine.prior)
    else:
        joint = _RepeatedEngine(_RepeatedModel(model, times, model.simulate), engine)

    def draw(strength: float, rng: np.random.Generator) -> Floats:
        return np.concatenate([population.draw(strength, rng) for _ in range(times)])

    truth = _RepeatedModel(model, times, population.simulate) if population.held else joint.model
    return joint, Population(truth, population.name, population.description, draw)


@dataclass(frozen=True)
class _RepeatedModel(Capabilities):
    once: Model
    times: int
    simulate_once: Callable[[float, Floats, np.random.Generator], Any]

    @property
    def support(self) -> tuple[float, float]:
        return self.once.support

    @property
    def null(self) -> float | None:
        return self.once.null

    @property
    def nuisance_names(self) -> tuple[str, ...]:
        return tuple(f"{name} #{k + 1}" for k in range(self.times) for name in self.once.nuisance_names)

    def describe_priors(self, flat: bool) -> list[tuple[str, str]]:
        return self.once.describe_priors(flat) * self.times

    def validate(self, observed: Any) -> list[Any]:
        return [self.once.validate(part) for part in observed]

    def central_nuisances(self) -> Floats:
        return np.tile(self.once.central_nuisances(), self.times)

    def draw_nuisances(self, strength: float, rng: np.random.Generator) -> Floats:
        return np.concatenate([self.once.draw_nuisances(strength, rng) for _ in range(self.times)])

    def simulate(self, strength: float, nuisances: Floats, rng: np.random.Generator) -> list[Any]:
        return [self.simulate_once(strength, part, rng) for part in np.split(nuisances, self.times)]

    def log_likelihood(self, observed: Any, strength: float, nuisances: Floats) -> float:
        parts = zip(observed, np.split(nuisances, self.times), strict=True)
        return sum(self.once.log_likelihood(data, strength, own) for data, own in parts)


class _RepeatedEngine(Engine):
    def __init__(self, model: _RepeatedModel, once: Engine) -> None:
        self.model, self.prior, self.once = model, once.prior, once

    def marginal(self, observed: Any, sampling: Sampling) -> Marginal:
        seeded = ((data, replace(sampling, seed=sampling.seed + k)) for k, data in enumerate(observed))
        return _Product([self.once.marginal(*part).with_tails() for part in seeded])

    def log_prior(self, strengths: Floats, sampling: Sampling) -> tuple[Floats, Floats]:
        return self.once.log_prior(strengths, sampling)

    def null_nuisances(self, observed: Any, size: int, rng: np.random.Generator) -> Floats:
        return np.hstack([self.once.null_nuisances(data, size, rng) for data in observed])


class _Product(Marginal):
    def __init__(self, parts: Sequence[Marginal]) -> None:
        self._parts = parts
        self.landmarks = [part.guess[0] for part in parts]
        self.guess = float(np.median(self.landmarks)), parts[0].guess[1] / len(parts) ** 0.5
        self.accuracy = sum(part.accuracy for part in parts)
        self.losses = parts[0].losses

    def log_density(self, strengths: Floats) -> Floats:
        rest = sum(part.log_likelihood(strengths) for part in self._parts[1:])
        return self._parts[0].log_density(strengths) + rest

    def log_likelihood(self, strengths: Floats) -> Floats:
        return np.asarray(sum(part.log_likelihood(strengths) for part in self._parts))

    def divergences(self, strengths: Floats, estimates: Floats, loss: Loss) -> tuple[Floats, Floats]:
        forward, backward = np.sum(
            [part.divergences(strengths, estimates, loss) for part in self._parts], axis=0
        )
        return forward, backward

    def background_tail(self) -> BackgroundTail | None:
        return None

    def binding_bounds(self) -> Sequence[str]:
        return tuple(dict.fromkeys(bound for part in self._parts for bound in part.binding_bounds()))
