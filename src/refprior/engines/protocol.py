"""What inference and studies may ask of an engine."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from refprior.errors import ComputationError, InputError
from refprior.models.priors import NuisancePrior
from refprior.models.protocol import Model
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.density import Density
from refprior.numerics.estimate import Estimate
from refprior.numerics.normal import z_value

Loss: TypeAlias = Literal["marginal", "conditional", "profile"]
Departure: TypeAlias = Literal["excess", "deficit", "deviation"]

PRIOR_TITLES = {
    "method1": "Method 1 reference prior",
    "method2": "Method 2 reference prior",
    "flat": "flat prior",
    "user": "user's prior",
}
"""By the names under which results store their priors."""

DRAW_BATCHES = 40
"""Joint draws come in multiples of this number, so that their errors can be taken from as many batches."""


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
    partners
        For a model of events, the nuisances that are also of interest, and share Method 1's prior.
    """

    name: Literal["method1", "method2", "flat", "user"]
    log_density: Curve | None = None
    support: tuple[float, float] = (-math.inf, math.inf)
    distribution: Any = None
    partners: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def title(self) -> str:
        """How results refer to it."""
        return PRIOR_TITLES[self.name]

    @property
    def is_reference(self) -> bool:
        """Whether it is computed from the model."""
        return self.name in ("method1", "method2")

    @property
    def is_conditional(self) -> bool:
        """Whether it is Method 1's, which is a function of the nuisances and lies inside their integral."""
        return self.name == "method1"

    @property
    def is_of_marginal_model(self) -> bool:
        """Whether it is Method 2's, which needs a proper prior for every nuisance."""
        return self.name == "method2"

    @property
    def is_users(self) -> bool:
        """Whether the user gave its density."""
        return self.name == "user"

    @property
    def is_flat(self) -> bool:
        """Whether it is the flat prior, which free normalisations then have too."""
        return self.name == "flat"

    @property
    def is_smooth_factor(self) -> bool:
        """Whether the posterior is the marginal likelihood times a function that is known to be smooth.

        Method 1 depends on the nuisances, and a user's prior may be rough.
        """
        return self.name in ("method2", "flat")

    @property
    def has_error(self) -> bool:
        """Whether it was given with a numerical error, which every result must then carry."""
        return False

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


IMITATED = "the nuisances can imitate any signal"


class BackgroundTail:
    """The prior-predictive p-value of no signal, and the statistic it is for.

    Parameters
    ----------
    log_p
        Its logarithm, or the function that simulates it. That runs once, and only if it is asked for.
    root
        The observed √q0 of the profile likelihood ratio, which is the asymptotic significance.
    observed
        The simulated statistic: the root, or a negative number that orders the data which favour no signal.

    Attributes
    ----------
    is_two_sided
        Whether outcomes on both sides of the null count. A large p-value then means agreement, not a deficit.
    departure
        Whether the best fit has more events than the null, fewer, or some of each.
    """

    is_two_sided = False
    departure: Departure = "excess"

    def __init__(
        self,
        log_p: Estimate | Callable[[], Estimate],
        statistic: str,
        root: Estimate | None = None,
        observed: float | None = None,
    ) -> None:
        self._log_p: Estimate | Callable[[], Estimate] | str = log_p
        self.statistic, self.root, self._observed = statistic, root, observed

    @property
    def refusal(self) -> str | None:
        """Why the p-value can't be computed; None if it can."""
        if callable(self._log_p):
            try:
                self._log_p = self._log_p()
            except ComputationError as error:
                self._log_p = str(error)
        return self._log_p if isinstance(self._log_p, str) else None

    @property
    def log_p(self) -> Estimate:
        """The p-value's logarithm. Raises `ComputationError` if there is a `refusal`."""
        if self.refusal is not None:
            raise ComputationError(self.refusal)
        assert isinstance(self._log_p, Estimate)
        return self._log_p

    @property
    def rank(self) -> float:
        """A number that rises with Z_PP, is roughly as large, and needs no toys."""
        return z_value(self.log_p) if self._observed is None else self._observed


class ToySample(NamedTuple):
    """Background-only data sets that reach a threshold, how many toys each stands for, and its ln p."""

    log_p: Estimate
    data: Sequence[Any]
    repeats: Floats


class NullTest(Protocol):
    """The test behind Z_PP. Its toys can be read by the test of any other signal on the same background."""

    @property
    def observed(self) -> float:
        """The statistic: the root of the profile likelihood ratio, or below zero if no signal is favoured."""

    def tail(self, sampling: Sampling) -> BackgroundTail:
        """The same as `Marginal.background_tail`."""

    def toys(self, threshold: float, size: int, sampling: Sampling, rng: np.random.Generator) -> ToySample:
        """So many toys whose statistic reaches the threshold. For −∞ they are plain ones."""

    def reach(self, data: Sequence[Any], threshold: float, rng: np.random.Generator) -> NDArray[np.bool_]:
        """Whether the statistic of each toy reaches the threshold."""


class Component(NamedTuple):
    """One alternative in an average of posteriors."""

    weight: Estimate
    engine: "Engine"
    marginal: "Marginal"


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
    components
        For an average, the alternatives by name.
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
    components: Mapping[str, Component] = MappingProxyType({})

    @abstractmethod
    def log_density(self, strengths: Floats) -> Floats:
        """The logarithm of the posterior density, up to a constant, inside the support and at the null."""

    @abstractmethod
    def log_likelihood(self, strengths: Floats) -> Floats:
        """ln p(data | strength) up to a constant, also at the null. Call it on `with_tails`."""

    @abstractmethod
    def divergences(self, strengths: Floats, estimates: Floats, loss: Loss) -> tuple[Floats, Floats]:
        """KL(strength ‖ estimate) and KL(estimate ‖ strength), each indexed by [strength, estimate].

        Both arrays hold up to a few hundred values, and reach far into the posterior's tails.
        """

    @abstractmethod
    def background_tail(self) -> BackgroundTail | None:
        """The prior-predictive p-value, or None if the model has no test."""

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


class ExactCounts(Protocol):
    """Independent counts whose distribution is known exactly, with the yields averaged over their priors.

    Attributes
    ----------
    means, sds
        Of the yields by [bin, component]. The signal, for unit strength, comes first.
    """

    means: Floats
    sds: Floats
    bins: int

    @property
    def model(self) -> Model:
        """The model of these counts."""

    def only(self, index: int) -> "ExactCounts":
        """One bin alone."""

    def repeated(self, times: int) -> "ExactCounts":
        """So many copies of every bin, each with its own yields."""

    def fixed_at(self, nuisances: Floats) -> "ExactCounts":
        """The same bin with its yields known. For one bin only."""

    def given(self, count: float) -> "ExactCounts | None":
        """A repeat of one bin that gave this count without a signal; None if that has no exact form."""

    def log_probability(self, counts: Floats, strengths: Floats) -> Floats:
        """ln p(count | strength) of one bin, by [strength, count]."""

    def log_background_tail(self, counts: Floats) -> Estimate:
        """The logarithm of the p-value behind Z_PP."""

    def separate_limits(self, counts: Floats, prior: Prior, credibility: float) -> Floats:
        """Each bin's own upper limit and its error, by [bin, 2]; NaN where there is no quick way to it."""


class JointDraws(NamedTuple):
    """Draws of the strength and the nuisances, by [chain, draw] and then by nuisance.

    Attributes
    ----------
    controls
        For each nuisance, a quantity of mean zero at every strength that tracks its fluctuation.
    drawn_at
        The strengths at which the nuisances were drawn, which may be rounded. Yields are taken at these,
        because the data may fix a yield far better than either of its factors.
    """

    strengths: Floats
    nuisances: Floats
    controls: Floats
    drawn_at: Floats

    def series(self) -> list[Floats]:
        """The strength and then each nuisance, by [chain, draw]."""
        return [self.strengths, *np.moveaxis(self.nuisances, 2, 0)]


class LocalMinima(NamedTuple):
    """For each fit: −ln L, which is infinite if it failed, how far that may be too high, and its point."""

    values: Floats
    errors: Floats
    points: Floats


class Minimiser(Protocol):
    """Maximum-likelihood fits to one data set, with the priors read as auxiliary measurements.

    A point is the strength followed by the nuisances.

    Attributes
    ----------
    bounds
        By [low or high, parameter]. The caller may raise the strength's lower bound. `best` makes the two
        equal for a parameter that has no part in the best fit.
    """

    bounds: Floats

    def best(self, starts: Floats, held: NDArray[np.bool_], covariance: Floats) -> LocalMinima:
        """The lowest minimum, given rows of starts and a rough covariance. Held parameters don't move.

        Minima at other strengths may follow it.
        """

    def nearest(self, starts: Floats, held: NDArray[np.bool_], covariance: Floats) -> LocalMinima:
        """The minimum next to each start, which is near the best fit and has its own row of ``held``."""

    def gradients(self, points: Floats, widths: Floats) -> Floats:
        """Of −ln L, by [point, parameter]; NaN where the likelihood is zero."""

    def touches_zero(self, point: Floats) -> bool:
        """Whether a negative strength has used up all of the background somewhere."""


class Fitting(Protocol):
    """What the fits of a model need, beyond the posterior of its strength.

    Attributes
    ----------
    priors
        Of each nuisance, as the fits state it; None where the prior is a function of the strength.
    units
        The model's own nuisances are the fits' times these.
    groups
        The model's named sets of parameters.
    nominal_strength
        Its value before the fit.
    """

    priors: Sequence[NuisancePrior | None]
    names: tuple[str, ...]
    units: Floats
    groups: Mapping[str, Sequence[str]]
    nominal_strength: float

    def prior_moments(self) -> Floats:
        """What the posterior's pulls refer to, by [mean or width, nuisance]; NaN for a free parameter."""

    def constraints(self) -> Floats:
        """The same for the auxiliary measurements. A flat prior has its nominal value and no width."""

    def masked_widths(self) -> Floats:
        """The widths of those measurements for the model's ``masked_priors``."""

    def frozen(self, values: Mapping[str, float]) -> Model:
        """The model with these nuisances fixed."""

    def null_posterior(self, engine: "Engine", observed: Any, size: int, sampling: Sampling) -> JointDraws:
        """At least ``size`` draws of the nuisances without a signal."""

    def minimiser(self, observed: Any) -> Minimiser:
        """Raises `InputError` if the model has no likelihood to maximise."""


class Fit(NamedTuple):
    """The least value of −ln L, and where it lies. For counts it is measured from a perfect fit.

    Attributes
    ----------
    error
        An estimate of how far ``value`` may be above the minimum.
    """

    value: float
    error: float
    strength: float
    nuisances: Floats


class Profile(Protocol):
    """One data set's profile likelihood, with the priors read as auxiliary measurements.

    Its values share a constant with those of any other model of the same data.
    """

    @property
    def null(self) -> Fit:
        """Without a signal."""

    @property
    def best(self) -> Fit:
        """With the best strength that is not negative."""

    @property
    def width(self) -> float:
        """The rough error of the strength, near zero."""

    def at(self, strength: float) -> Fit:
        """The lowest of the minima that have been met so far, followed to this strength."""

    def explore(self, strength: float) -> bool:
        """Search for a lower minimum at this strength, and say whether there is one."""


class Rough(NamedTuple):
    """For each data set, an approximate figure and an error indicator, which grows as that worsens.

    ``analyse`` gives one of them its figure without the approximation, sooner than a whole analysis would.
    ``strays`` are the rows that lie so far from the rest that neither holds for them.
    """

    values: Floats
    indicators: Floats
    analyse: Callable[[Floats, Sampling], Sequence[float]] | None = None
    strays: Sequence[int] = ()


class Surrogates(Protocol):
    """Approximate results for thousands of data sets at once, from counts by [data set, bin]."""

    def limits(self, credibility: float, counts: Floats, sampling: Sampling) -> Rough:
        """The upper limits."""

    def excess_scores(self, strength: float, counts: Floats) -> Floats:
        """Numbers that rise with the significance when this signal is there."""


class NodeToys(Protocol):
    """Background-only toys of events as counts at ``size`` nodes, which makes them quick to simulate."""

    @property
    def size(self) -> int: ...

    def simulate(
        self, credibility: float, nuisances: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Rough]:
        """Counts by [row of nuisances, node], and their upper limits."""

    def data(self, counts: Floats) -> Any:
        """One row of counts, as the model takes it."""


class Controls(Protocol):
    """The control channels of a binned model."""

    @property
    def expect_signal(self) -> bool:
        """Whether their counts depend on the strength."""

    def posterior_draws(self, observed: Any, size: int, rng: np.random.Generator) -> Floats:
        """The nuisances given their counts and no signal, one draw in each row; no other count is read."""

    def prior_draws(self, frozen: Sequence[str], size: int, rng: np.random.Generator) -> Floats:
        """All nuisances but the frozen ones from their priors, one draw in each row."""


class Experiments(Protocol):
    """The repetitions of an experiment, as `studies.populations.Population` describes them."""

    @property
    def name(self) -> str: ...
    @property
    def draw(self) -> Callable[[float, np.random.Generator], Floats]: ...
    @property
    def held(self) -> tuple[NDArray[np.bool_], Floats] | None: ...
    @property
    def predictive(self) -> bool: ...
    @property
    def fitted_to(self) -> Any: ...


class TiltedSignal(Protocol):
    """A made-up signal, whose size is 1 where it is fitted as the strength that it imitates."""

    @property
    def marginal(self) -> bool:
        """Whether `marginal_ratios` holds for the population, so that it can give the weights."""

    @property
    def divergence(self) -> float:
        """The Kullback–Leibler divergence of its data from those of the real signal."""

    def marginal_ratios(self, data: Any, sizes: Floats, sampling: Sampling) -> Floats:
        """ln p(data | size) / p(data | 0)."""

    def simulate(self, size: float, background: Any, nuisances: Floats, rng: np.random.Generator) -> Any:
        """A data set with the tilted signal, given a background-only one with the same nuisances."""

    def conditional_ratios(self, data: Any, sizes: Floats, nuisances: Floats) -> Floats:
        """ln p(data | size, nuisances) / p(data | 0, nuisances)."""


class BlackBox(Protocol):
    """A model that is known only by its log-density and its simulator."""

    def null_quantiles(self, chances: Floats) -> Floats:
        """The nuisances with these prior probabilities below them at the null, along the last axis."""

    def information_gain(
        self, prior: Density, support: tuple[float, float], replications: int, sampling: Sampling
    ) -> Estimate:
        """The mutual information of the strength and replicated data, if there are no nuisances."""


class PairLoss(Protocol):
    """The intrinsic loss between pairs of values, with its relative error."""

    accuracy: float

    def intrinsic(self, truths: Floats, estimates: Floats) -> Floats:
        """By [truth, estimate], for rows of pairs."""


class Engine(ABC):
    """A model with a prior. Whatever does not depend on the data is computed once.

    Three methods must be written. The others offer short cuts and further results; without them, studies
    run plain toys.

    Attributes
    ----------
    shared_seeds
        If the engine keeps simulations for each seed, the number of seeds that should serve all toys.
    """

    model: Model
    prior: Prior
    shared_seeds: int | None = None

    @abstractmethod
    def marginal(self, observed: Any, sampling: Sampling) -> Marginal:
        """Integrate the nuisances out, for data that the model has validated."""

    @abstractmethod
    def log_prior(self, strengths: Floats, sampling: Sampling) -> tuple[Floats, Floats]:
        """The logarithm of the strength's marginal prior, up to a constant, and its absolute error."""

    @abstractmethod
    def null_nuisances(self, observed: Any, size: int, rng: np.random.Generator) -> Floats:
        """Draws of the nuisances from the background-only posterior, one in each row."""

    def joint_posterior(
        self, observed: Any, marginal: Marginal, quantiles: Curve, size: int, sampling: Sampling
    ) -> JointDraws:
        """At least ``size`` draws of the strength and the nuisances, given the marginal and its quantiles."""
        raise NotImplementedError

    def asymptotic_cls(self, observed: Any, confidence: float) -> tuple[Estimate, Sequence[Estimate]]:
        """The profile likelihood's CLs limit, and its expected quantiles from −2σ to +2σ."""
        raise InputError("the asymptotic formulas need a model of counts or of events")

    def profile(self, observed: Any, centres: Mapping[str, float] | None = None) -> Profile:
        """The profile likelihood. For Asimov data, the auxiliary measurements favour the ``centres``."""
        raise InputError("the asymptotic formulas need a model of counts or of events")

    def asymptotic_lower_cls(self, observed: Any, confidence: float) -> tuple[Estimate, Sequence[Estimate]]:
        """The same below the null of a two-sided parameter."""
        raise InputError("the asymptotic formulas need a model of counts or of events")

    def of(self, name: str) -> "Engine":
        """The engine of ``model.of(name)``, which shares what this one knows of the joint posterior."""
        raise NotImplementedError

    def pair_loss(self, observed: Any, names: tuple[str, str], points: Floats) -> PairLoss:
        """The loss for two parameters of interest, given rows of their posterior draws."""
        raise InputError("intrinsic regions need a binned model; ask for regions of the kind 'hpd'")

    def with_loss_near(self, observed: Any) -> "Engine":
        """An engine for toys like these data. If the loss is the same for all data, they share its table."""
        return self

    def null_test(self, observed: Any, mesh: Any = None) -> NullTest:
        """The background-only test, without a posterior. Points that trade toys need the same mesh."""
        raise NotImplementedError

    def data_key(self, data: Any) -> Hashable | None:
        """A key for data sets that often repeat, so that each is analysed only once."""
        return None

    def exact_counts(self) -> ExactCounts | None:
        """The exact distribution of the data."""
        return None

    def surrogates(self) -> Surrogates | None:
        """Approximations that choose which toys to analyse in full."""
        return None

    @property
    def has_node_toys(self) -> bool:
        """Whether `node_toys` may be called."""
        return False

    def node_toys(self, draws: Floats) -> NodeToys:
        """In place of `surrogates` for a model of events, whose toys have nuisances like these rows."""
        raise NotImplementedError

    def controls(self) -> Controls | None:
        """The control channels, if the model names any. Raises `InputError` if toys can't be held to them."""
        if self.model.has_control_channels:
            raise InputError(
                "a-priori toys can't keep the control channels' counts when events or a custom model are "
                "combined with a workspace or datacard; study that alone, name no control channel, or "
                "choose 'fixed'"
            )
        return None

    def tilted_signal(self, experiments: Experiments, strength: float) -> TiltedSignal | None:
        """The likeliest way for the background to be fitted as this strength."""
        return None

    def black_box(self) -> BlackBox | None:
        """The means to study a model that has no rates."""
        return None
