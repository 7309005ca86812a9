"""Whether the points of a grid share their data and their background, so that one toy serves them all."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from refprior.engines.protocol import NullTest
from refprior.engines.select import as_model, engine_for
from refprior.errors import ComputationError, InputError
from refprior.models.cells import Cells
from refprior.models.datasets import numbers_in
from refprior.models.protocol import Model
from refprior.numerics.arrays import Floats, Integers
from refprior.numerics.parallel import generator

Measurements = Mapping[str, tuple[Any, Any]]
Progress = Callable[[str, float], None]

# Files round their yields, and a background that differs by less can't move a significance.
_SAME = 1e-3


class Unshared(InputError):
    """Two points differ in more than their signals."""

    def __init__(self, first: str, other: str, cause: str) -> None:
        super().__init__(
            f"{other} and {first} can't share toys: {cause}. The look-elsewhere effect needs the same data "
            "and background at every point; if the points share no events, declare them independent with "
            "--independent-points (independent=True in Python)"
        )


class Grid(NamedTuple):
    """Points that can share toys. A model is loaded only while it is in use.

    Attributes
    ----------
    signals
        The places, among the names, of the points that have a signal.
    widest
        The place of the one whose background has the largest errors.
    """

    measurements: Measurements
    names: list[str]
    signals: list[int]
    widest: int
    mesh: Any
    notes: list[str]

    def test(self, place: int) -> NullTest:
        """The background-only test of one point."""
        model, observed = measurement(self.measurements, self.names[place])
        return engine_for(model, "flat").null_test(observed, self.mesh)

    def observed(self, place: int) -> float:
        """One point's statistic. This is the first use of its test, so a failure names the point."""
        try:
            return self.test(place).observed
        except (InputError, ComputationError) as error:
            kind = InputError if isinstance(error, InputError) else ComputationError
            raise kind(f"{self.names[place]}: {error}") from None


def measurement(measurements: Measurements, name: str) -> tuple[Any, Any]:
    """One point's model and validated data."""
    pair = measurements[name]
    if not (isinstance(pair, tuple | list) and len(pair) == 2 and hasattr(pair[0], "validate")):
        raise InputError(f"{name} is {pair!r:.60}; give each point as a pair (model, observed)")
    model, observed = as_model(pair[0]), pair[1]
    if observed is None:
        raise InputError(f"{name} has no observed data, which the look-elsewhere effect needs")
    if model.null is None:
        raise InputError(f"{name} has no null value to test; give its model one with null=")
    try:
        return model, model.validate(observed)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def alike(measurements: Measurements, progress: Progress) -> Iterator[tuple[str, Any, Any]]:
    """Each point's name, model and data, given that the models are of one kind with the same windows."""
    first, expected = next(iter(measurements)), None
    for number, name in enumerate(measurements):
        progress("Comparing the points", number / len(measurements))
        model, observed = measurement(measurements, name)
        windows = process.windows if (process := model.as_process()) else ()
        kind = " and ".join([f"a {type(model).__name__}", *(f"the window {window}" for window in windows)])
        if kind != (expected := expected or kind):
            raise Unshared(first, name, f"one has {kind}, and the other {expected}")
        yield name, model, observed


def shared_grid(measurements: Measurements, progress: Progress) -> Grid:
    """Read the points one by one. Raises `Unshared` if more than their signals differ."""
    names = list(measurements)
    model, observed = measurement(measurements, names[0])
    if model.parameters_of_interest:
        raise InputError(
            "points share their toys only for a plain strength; --independent-points gives a cautious figure"
        )
    process, signals, widest, changing = model.as_process(), [], (-1.0, 0), False
    mesh = process and process.mesh(model for _, model, _ in alike(measurements, progress))
    reference = _Background.of(names[0], process.cells(observed, mesh)) if process else _Null(model, observed)
    for place, (name, model, observed) in enumerate(alike(measurements, progress)):
        width = 0.0
        if isinstance(reference, _Background):
            own = _Background.of(name, model.as_process().cells(observed, mesh), reference)
            changing, width = own.check(reference) or changing, own.width
        elif cause := reference.difference(_Null(model, observed)):
            raise Unshared(names[0], name, cause)
        if model.has_signal:
            signals.append(place)
            widest = (width, place) if width > (1 + _SAME) * widest[0] else widest
    if not signals:
        raise InputError("no point has a signal, so there is no excess to look for")
    note = (
        "The points pool their signals' statistical errors with the background's, which therefore changes "
        f"between them. A toy takes those of the point that it is aimed at, or else the largest, of "
        f"{names[widest[1]]}."
    )
    return Grid(measurements, names, signals, widest[1], mesh, [note] * changing)


class _Null:
    """A custom model without its signal. The background's nuisances are matched by name."""

    def __init__(self, model: Model, observed: Any) -> None:
        box = engine_for(model, "flat").black_box()
        assert box is not None and model.null is not None  # A model has either rates or this.
        self._model, self._null, self._observed, self._quantiles = (
            model,
            model.null,
            observed,
            box.null_quantiles,
        )
        names = model.nuisance_names
        data = observed, model.simulate(self._null, self._values({}), generator(0))

        def logs(chances: Mapping[str, float]) -> list[float]:
            return [self._log_likelihood(own, chances) for own in data]

        # The nuisances that matter without a signal.
        central = logs({})
        self._shared = sorted(
            own
            for own in names
            if not all(np.allclose(logs({own: chance}), central, 1e-13, 1e-9) for chance in (0.05, 0.95))
        )

    def _values(self, chances: Mapping[str, float]) -> Floats:
        """The nuisances with these prior probabilities below them. The others are at their medians."""
        return self._quantiles(np.array([chances.get(name, 0.5) for name in self._model.nuisance_names]))

    def _log_likelihood(self, data: Any, chances: Mapping[str, float]) -> float:
        return self._model.log_likelihood(data, self._null, self._values(chances))

    def difference(self, other: "_Null") -> str:
        """How another point's background differs from this one's, if it does."""
        if odd := set(self._shared) ^ set(other._shared):
            return f"only one's background depends on {min(odd)}"
        if not np.array_equal(numbers_in(self._observed), numbers_in(other._observed)):
            return "their observed data differ"
        rng, size = generator(0), len(self._shared)
        for row in (*np.outer([0.5, 0.02, 0.98], np.ones(size)), *rng.random((2, size))):
            chances = dict(zip(self._shared, row, strict=True))
            values = [
                own._values(chances)[[own._model.nuisance_names.index(name) for name in self._shared]]
                for own in (self, other)
            ]
            if not np.allclose(values[0], values[1], rtol=1e-6, atol=0):
                return "the priors of their background's nuisances differ"
            for data in (self._observed, self._model.simulate(self._null, self._values(chances), rng)):
                logs = [own._log_likelihood(data, chances) for own in (self, other)]
                if not math.isclose(*logs, rel_tol=1e-9, abs_tol=1e-6):
                    return f"without a signal, logpdf gives the same data {logs[1]:.8g} and {logs[0]:.8g}"
        return ""


class _Background(NamedTuple):
    """A point's background in figures that depend on neither the order nor the names of its nuisances.

    Attributes
    ----------
    order
        Puts its cells, and has put these figures, in the order of the first point's.
    alone
        Each cell's errors below and above its centre, from nuisances that move no other cell.
    shared
        The same from the other nuisances, and then their covariances with two fixed sums of the cells.
    """

    name: str
    cells: Cells
    order: Integers
    centre: Floats
    alone: Floats
    shared: Floats

    @classmethod
    def of(cls, name: str, cells: Cells, first: "_Background | None" = None) -> "_Background":
        order = np.arange(len(cells.names))
        if first is not None and cells.names != first.cells.names:
            if odd := set(cells.names) ^ set(first.cells.names):
                owner = name if min(odd) in cells.names else first.name
                raise Unshared(first.name, name, f"only {owner} has {min(odd)}")
            place = {cell: k for k, cell in enumerate(cells.names)}
            order = np.array([place[cell] for cell in first.cells.names])
        elif first is not None and cells.identity is not None and cells.identity == first.cells.identity:
            return first._replace(name=name, cells=cells)
        origin = np.zeros(len(cells.nuisances))
        centre = np.nan_to_num(cells.backgrounds(origin[None])[0, order])
        steps = np.array([0.1 if nuisance.free else 1.5 for nuisance in cells.nuisances])
        moves = (
            np.nan_to_num(np.vstack([cells.varied(origin, s)[:, order] for s in (steps, -steps)])) - centre
        )
        moves *= np.abs(moves) > 1e-9 * centre
        single = np.count_nonzero(moves, axis=1) <= 1
        alone, shared = (
            np.array([np.linalg.norm(side(own, 0), axis=0) / 1.5 for side in (np.minimum, np.maximum)])
            for own in (moves[single], moves[~single])
        )
        sums = np.random.default_rng(0).normal(size=(len(centre), 2)) / np.sqrt(centre + 1)[:, None]
        across = moves[~single] @ sums
        covariances = across.T @ moves[~single] / np.sqrt(1 + (across**2).sum(axis=0))[:, None]
        return cls(name, cells, order, centre, alone, np.vstack([shared, covariances]))

    @property
    def width(self) -> float:
        """The cells' own errors, summed relative to their Poisson fluctuations."""
        return float(np.sum(self.alone**2 / (self.centre + 1)))

    def check(self, first: "_Background") -> bool:
        """Raise `Unshared` unless only pooled errors differ from the first point's, and tell if they do."""
        counts, pooled = self.cells.counts[self.order], self.cells.pooled[self.order] | first.cells.pooled
        slack = _SAME * np.minimum(first.centre, np.sqrt(first.centre))

        def differs(own: Floats, other: Floats) -> Any:
            return (np.abs(own - other) > slack + _SAME * np.abs(other)).any(axis=0)

        changed = differs(self.alone, first.alone)
        for unlike, what, values in (
            (counts != first.cells.counts, "observed count", (counts, first.cells.counts)),
            (np.abs(self.centre - first.centre) > slack, "background", (self.centre, first.centre)),
            (differs(self.shared, first.shared) | (changed & ~pooled), "background's uncertainty", None),
        ):
            for cell in np.flatnonzero(unlike).tolist():
                how = f"is {values[0][cell]:.6g} and {values[1][cell]:.6g}" if values else "differs"
                raise Unshared(first.name, self.name, f"the {what} in {first.cells.names[cell]} {how}")
        return bool(changed.any())
