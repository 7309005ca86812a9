"""A prior kept as a table, whose error reaches every result computed with it."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refprior.engines.protocol import (
    BackgroundTail,
    BlackBox,
    Controls,
    Engine,
    ExactCounts,
    Experiments,
    JointDraws,
    Loss,
    Marginal,
    NodeToys,
    NullTest,
    PairLoss,
    Prior,
    Profile,
    Sampling,
    Surrogates,
    TiltedSignal,
)
from refprior.errors import ComputationError, InputError
from refprior.models.protocol import Model
from refprior.numerics.arrays import Curve, Floats
from refprior.numerics.axis import Unbounded
from refprior.numerics.density import Density
from refprior.numerics.estimate import Estimate
from refprior.numerics.jackknife import bias_shifts
from refprior.numerics.lagrange import end_slopes, interpolation_error
from refprior.numerics.noisy_curve import NoisyCurve, abrupt
from refprior.numerics.parallel import generator
from refprior.numerics.ranges import as_range

_LARGEST_ERROR = 0.25
_MOST_REFINEMENTS = 4


@dataclass(frozen=True, eq=False)
class PriorTable:
    """The logarithm of a density at nodes on an axis. Power laws continue it at both ends.

    Attributes
    ----------
    errors
        The absolute error of each logarithm.
    method, model
        Where the table came from, in words.
    """

    axis: Unbounded
    nodes: Floats
    logs: Floats
    errors: Floats
    method: str
    model: str

    def __call__(self, strengths: Floats) -> Floats:
        return np.asarray(self._curve(self.axis.position(strengths))[0])

    def error(self, strengths: Floats) -> Floats:
        """The error of the logarithm, with those of interpolating and of continuing the table."""
        positions = self.axis.position(strengths)
        inside, (side, lengths) = (
            np.clip(positions, *self.nodes[[0, -1]]),
            self._curve.continuation(positions),
        )
        rough = interpolation_error(self.nodes, self.logs, inside)
        gaps = np.diff(self.nodes)[[0, -1]]
        bends = abs(end_slopes(self.nodes, self.logs) - end_slopes(self.nodes, self.logs, 1)) / gaps
        continued = bends[side] * abs(lengths) * (1 + abs(lengths) / 2)
        return np.asarray(np.interp(inside, self.nodes, self.errors) + abs(rough) + continued)

    @property
    def _curve(self) -> NoisyCurve:
        return NoisyCurve(self.axis, self.nodes, self.logs[None])


def tabulate_prior(
    engine: Engine, sampling: Sampling, method: str, strengths: tuple[float, float] | None
) -> PriorTable:
    """An engine's prior, with nodes added until interpolating it is as good as computing it."""
    model = engine.model
    if strengths is None:
        axis, ends = _natural_range(model, sampling)
        if engine.log_prior(axis.value([ends.mean()]), sampling)[1][0] < 1e-7:
            ends = ends + np.array([-4.0, 8.0])  # An exact prior costs little.
    else:
        low, high = as_range(strengths, "strengths")
        axis = Unbounded(*model.support, scale=(high - low) / 100)
        ends = axis.position([low, high])
        if np.isinf(ends).all() or math.isinf(high - low) or low < axis.low or high > axis.high:
            raise InputError(
                f"strengths is {strengths}; give a finite range inside the support, {model.support}"
            )
        ends = np.where(np.isinf(ends), ends[::-1] + 14 * np.sign(ends), ends)
    nodes = np.linspace(ends[0], ends[1], max(17, 1 + int(4 * np.ptp(ends))))
    for _ in range(_MOST_REFINEMENTS):
        # One call for all the nodes: an engine's constant may differ between calls.
        logs, errors = engine.log_prior(axis.value(nodes), sampling)
        known = np.isfinite(logs + errors)
        table = PriorTable(axis, nodes[known], logs[known], errors[known], method, repr(model))
        middles = (table.nodes[1:] + table.nodes[:-1]) / 2
        floor = np.interp(middles, table.nodes, table.errors)
        rough = table.error(axis.value(middles)) > 2 * floor + 1e-5
        if not rough.any():
            break
        nodes = np.union1d(table.nodes, middles[rough | abrupt(table.nodes)])
    return table


def _natural_range(model: Model, sampling: Sampling) -> tuple[Unbounded, Floats]:
    """Positions around the first strength whose simulated data differ clearly from the null's."""
    axis = Unbounded(*model.support, scale=1.0)
    if axis.is_whole_line or model.null not in model.support or math.isfinite(axis.high - axis.low):
        centre = float(axis.position(getattr(model, "typical", axis.value(0.0))))
        return axis, centre + np.array([-10.0, 10.0])
    assert model.null is not None
    nuisances, direction = model.central_nuisances(), 1 if model.null == axis.low else -1
    for position in direction * np.arange(-140.0, 140.0, 2.0):
        strength, rng = float(axis.value(position)), generator(sampling.seed)
        toys = [model.simulate(strength, nuisances, rng) for _ in range(4)]
        gains = [
            model.log_likelihood(t, strength, nuisances) - model.log_likelihood(t, model.null, nuisances)
            for t in toys
        ]
        if np.mean(gains) > 1:
            return axis, np.sort(position + direction * np.array([-10.0, 6.0]))
    raise InputError(
        "the data hardly depend on the strength; give the range to save with strengths=(low, high)"
    )


class TabulatedPrior(Prior):
    """A computed prior read from a file. It goes wherever a prior is asked for."""

    def __init__(self, table: PriorTable) -> None:
        super().__init__("user", table, (table.axis.low, table.axis.high))

    @property
    def table(self) -> PriorTable:
        """The values, their errors and their origin."""
        assert isinstance(self.log_density, PriorTable)
        return self.log_density

    @property
    def has_error(self) -> bool:
        return True

    def attach(self, engine: Engine) -> Engine:
        if len(engine.model.parameters_of_interest) > 1:
            raise InputError(
                "a saved prior is for one parameter of interest; use method1, or freeze the others"
            )
        low, high = engine.model.support
        if low < self.support[0] or high > self.support[1]:
            raise InputError(
                f"the saved prior covers {self.support[0]:g} to {self.support[1]:g}, but "
                "the model's strength "
                f"runs from {low:g} to {high:g}; use the model that it was computed for, {self.table.model}"
            )
        return _TabulatedEngine(engine, self.table)


class _TabulatedEngine(Engine):
    def __init__(self, engine: Engine, table: PriorTable) -> None:
        self._engine, self._table = engine, table
        self.model, self.prior, self.shared_seeds = engine.model, engine.prior, engine.shared_seeds

    def marginal(self, observed: Any, sampling: Sampling) -> Marginal:
        inner = self._engine.marginal(observed, sampling)
        support = max(self.model.support[0], inner.support[0]), min(self.model.support[1], inner.support[1])
        accuracy = max(inner.accuracy, 1e-7)
        density = Density(
            inner.log_density, support, inner.guess, accuracy, inner.tail_index, inner.landmarks
        )
        strengths = density.ppf((np.arange(100) + 0.5) / 100)
        error = float(np.sqrt(np.mean(self._table.error(strengths) ** 2)))
        if error > _LARGEST_ERROR:
            covered = self._table.axis.value(self._table.nodes[[0, -1]])
            raise ComputationError(
                f"the saved prior is too uncertain near strength {strengths[50]:g}, where "
                "these data lie (its "
                f"table runs from {covered[0]:g} to {covered[1]:g}); save it again over a "
                "range that holds them"
            )
        return _TabulatedMarginal(inner, self._table, error, accuracy, strengths)

    def log_prior(self, strengths: Floats, sampling: Sampling) -> tuple[Floats, Floats]:
        return self._table(strengths), self._table.error(strengths)

    def null_nuisances(self, observed: Any, size: int, rng: np.random.Generator) -> Floats:
        return self._engine.null_nuisances(observed, size, rng)

    def joint_posterior(
        self, observed: Any, marginal: Marginal, quantiles: Curve, size: int, sampling: Sampling
    ) -> JointDraws:
        return self._engine.joint_posterior(observed, marginal, quantiles, size, sampling)

    def asymptotic_cls(self, observed: Any, confidence: float) -> tuple[Estimate, Sequence[Estimate]]:
        return self._engine.asymptotic_cls(observed, confidence)

    def asymptotic_lower_cls(self, observed: Any, confidence: float) -> tuple[Estimate, Sequence[Estimate]]:
        return self._engine.asymptotic_lower_cls(observed, confidence)

    def profile(self, observed: Any, centres: Mapping[str, float] | None = None) -> Profile:
        return self._engine.profile(observed, centres)

    def of(self, name: str) -> Engine:
        return _TabulatedEngine(self._engine.of(name), self._table)

    def pair_loss(self, observed: Any, names: tuple[str, str], points: Floats) -> PairLoss:
        return self._engine.pair_loss(observed, names, points)

    def with_loss_near(self, observed: Any) -> Engine:
        return _TabulatedEngine(self._engine.with_loss_near(observed), self._table)

    def null_test(self, observed: Any, mesh: Any = None) -> NullTest:
        return self._engine.null_test(observed, mesh)

    def data_key(self, data: Any) -> Hashable | None:
        return self._engine.data_key(data)

    def exact_counts(self) -> ExactCounts | None:
        return self._engine.exact_counts()

    def surrogates(self) -> Surrogates | None:
        return self._engine.surrogates()

    @property
    def has_node_toys(self) -> bool:
        return self._engine.has_node_toys

    def node_toys(self, draws: Floats) -> NodeToys:
        return self._engine.node_toys(draws)

    def controls(self) -> Controls | None:
        return self._engine.controls()

    def tilted_signal(self, experiments: Experiments, strength: float) -> TiltedSignal | None:
        return self._engine.tilted_signal(experiments, strength)

    def black_box(self) -> BlackBox | None:
        return self._engine.black_box()


class _TabulatedMarginal(Marginal):
    """Its replicas tilt the prior by its error across the posterior, in either direction."""

    def __init__(
        self,
        inner: Marginal,
        table: PriorTable,
        error: float,
        accuracy: float,
        bulk: Floats,
        tilt: float | None = None,
    ) -> None:
        self._inner, self._table, self._error, self._bulk, self._tilt = inner, table, error, bulk, tilt
        self.guess, self.support, self.landmarks, self.losses = (
            inner.guess,
            inner.support,
            inner.landmarks,
            inner.losses,
        )
        self.accuracy, self.tail_index, self.smallest_tail = accuracy, inner.tail_index, inner.smallest_tail
        self.diagnostics, self.components = inner.diagnostics, inner.components
        self.notes = (*inner.notes, f"The prior is a saved one: {table.method}, computed for {table.model}.")
        if tilt is None:
            sources = list(inner.replicas) or [inner, inner]
            self.replicas = [
                _TabulatedMarginal(source, table, error, accuracy, bulk, error * shift)
                for source, shift in zip(sources, bias_shifts(len(sources))[1:], strict=True)
            ]

    @property
    def loss_accuracy(self) -> float:  # type: ignore[override]
        return self._inner.loss_accuracy

    def log_density(self, strengths: Floats) -> Floats:
        logs = self._inner.log_density(strengths)
        if not self._tilt:
            return logs
        low, middle, high = self._table.axis.position(self._bulk[[16, 50, 83]])
        offsets = (self._table.axis.position(strengths) - middle) / (high - low)
        return np.asarray(logs + self._tilt * 2 * np.tanh(offsets))

    def log_likelihood(self, strengths: Floats) -> Floats:
        return self._inner.log_likelihood(strengths)

    def divergences(self, strengths: Floats, estimates: Floats, loss: Loss) -> tuple[Floats, Floats]:
        return self._inner.divergences(strengths, estimates, loss)

    def background_tail(self) -> BackgroundTail | None:
        return self._inner.background_tail()

    def binding_bounds(self) -> Sequence[str]:
        return self._inner.binding_bounds()

    def with_tails(self) -> Marginal:
        inner = self._inner.with_tails()
        if inner is self._inner:
            return self
        return _TabulatedMarginal(inner, self._table, self._error, self.accuracy, self._bulk, self._tilt)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)
