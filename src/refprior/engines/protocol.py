"""What inference and studies may ask of an engine."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from refprior.errors import InputError
from refprior.models.protocol import Model
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.estimate import Estimate

Loss: TypeAlias = Literal["marginal", "conditional", "profile"]


@dataclass(frozen=True)
class Prior:
    """The rule that gives the strength its prior.

    Attributes
    ----------
    log_density
        For a user's prior only: the logarithm of its density, up to a constant.
    support
        Where a user's prior is positive, if it says so.
    distribution
        The distribution that a user's prior was given as, if it was.
    """

    name: Literal["method1", "method2", "flat", "user"]
    log_density: Curve | None = None
    support: tuple[float, float] = (-math.inf, math.inf)
    distribution: Any = None

    def attach(self, engine: "Engine") -> "Engine":
        """The engine that uses this prior. A prior with an error of its own wraps it."""
        return engine


@dataclass(frozen=True)
class Sampling:
    """How far a sampled computation runs. Deterministic engines ignore it.

    Attributes
    ----------
    tolerance
        The relative standard error of the 95% upper limit.
    workers
        Threads to use; all available by default. Results don't depend on it.
    progress
        Called with a description of the work and the fraction of it done.
    """

    tolerance: float = 0.005
    seed: int = 0
    workers: int | None = None
    progress: Callable[[str, float], None] | None = None

    def __post_init__(self) -> None:
        if not 0 < self.tolerance < 1:
            raise InputError(f"tolerance is {self.tolerance}; give a fraction between 0 and 1, such as 0.005")
        if self.seed < 0:
            raise InputError(f"seed is {self.seed}; give a whole number that is not negative")


@dataclass(frozen=True)
class BackgroundTail:
    """The prior-predictive p-value of no signal, as a logarithm, and the statistic it is for."""

    log_p: Estimate
    statistic: str


class Marginal(ABC):
    """One data set with the nuisances integrated out.

    Attributes
    ----------
    guess
        A strength in the posterior's bulk, and the rough width of the bulk.
    support
        Where the data allow the strength to lie, if they narrow the model's range.
    landmarks
        Further strengths near which the density may have a peak.
    accuracy
        The absolute error to which `log_density` is smooth and, without replicas, right.
    tail_index
        The density falls as strength to minus this power; infinite if it falls faster.
    replicas
        For a sampled density, the same marginal with each batch of draws left out in turn.
        Every summary takes its error from their spread.
    smallest_tail
        Tail probabilities below this need `with_tails`.
    losses
        The losses on offer, the default first.
    loss_accuracy
        The relative error of `divergences`, beyond what the replicas show.
    infinite_d1
        The losses for which the mean of KL(strength ‖ null) is known to diverge.
    notes
        Sentences on assumptions and cautions, shown with every result.
    diagnostics
        Figures on convergence, shown with every result.
    """

    guess: tuple[float, float]
    losses: Sequence[Loss]
    support: tuple[float, float] = (-math.inf, math.inf)
    landmarks: Sequence[float] = ()
    accuracy: float = 1e-10
    tail_index: float = math.inf
    replicas: Sequence["Marginal"] = ()
    smallest_tail: float = 0.0
    loss_accuracy: float = 1e-8
    infinite_d1: Sequence[Loss] = ()
    notes: Sequence[str] = ()
    diagnostics: Mapping[str, float] = MappingProxyType({})

    @abstractmethod
    def log_density(self, strengths: Floats) -> Floats:
        """The logarithm of the posterior density, up to a constant, inside the support and at the null."""

    @abstractmethod
    def log_likelihood(self, strengths: Floats) -> Floats:
        """ln p(data | strength) up to a constant, also at the null. Call it on `with_tails`."""

    @abstractmethod
    def divergences(self, strengths: Floats, proxies: Floats, loss: Loss) -> tuple[Floats, Floats]:
        """KL(strength ‖ proxy) and KL(proxy ‖ strength), each indexed by [strength, proxy].

        Both arrays hold up to a few hundred values, and reach far into the posterior's tails.
        """

    @abstractmethod
    def background_tail(self) -> BackgroundTail | None:
        """The prior-predictive p-value, or None where no proper prior defines one."""

    def binding_bounds(self) -> Sequence[str]:
        """The declared bounds that hold the background-only fit back, as phrases such as "k at 10".

        Such a bound inflates the evidence for a signal, so no discovery may rest on one.
        """
        return ()

    def loss_accuracy_of(self, loss: Loss) -> float:
        """`loss_accuracy`, for engines whose losses differ in it."""
        return self.loss_accuracy

    def with_tails(self) -> "Marginal":
        """This marginal with both tails, and the way to the null, resolved."""
        return self


class Engine(Protocol):
    """A model with a prior. Whatever does not depend on the data is computed once."""

    @property
    def model(self) -> Model:
        """The model that is marginalised."""

    @property
    def prior(self) -> Prior:
        """The strength's prior."""

    def marginal(self, observed: Any, sampling: Sampling) -> Marginal:
        """Integrate the nuisances out, for data that the model has validated."""

    def log_prior(self, strengths: Floats, sampling: Sampling) -> tuple[Floats, Floats]:
        """The logarithm of the strength's marginal prior, up to a constant, and its absolute error."""

    def null_nuisances(self, observed: Any, size: int, rng: np.random.Generator) -> Floats:
        """Draws of the nuisances from the background-only posterior, one in each row."""
