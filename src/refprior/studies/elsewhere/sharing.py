"""Whether the points of a grid share their data and their background, so that one toy serves them all."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from refprior.engines.select import as_model, exact_counts_of
from refprior.errors import InputError
from refprior.models.cells import Cells
from refprior.models.protocol import PoissonProcess
from refprior.numerics.arrays import Floats, Integers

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
    """The shared cells, and by [point, cell] the signals and any weights that the engine states."""

    cells: Cells
    signals: Floats
    weights: Floats | None
    notes: list[str]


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
    """Read the points one by one, and keep only their signals. Raises `Unshared` if more differs."""
    first = next(iter(measurements))
    process = cast(PoissonProcess, measurements[first][0].as_process())
    mesh = process.mesh(model for _, model, _ in alike(measurements, progress))

    def as_cells(model: Any, observed: Any) -> Cells:
        return cast(PoissonProcess, model.as_process()).cells(observed, mesh)

    reference = widest = _Background.of(first, as_cells(*measurement(measurements, first)))
    has_weights = exact_counts_of(measurements[first][0]) is not None
    signals, weights, changing = [], [], False
    for name, model, observed in alike(measurements, progress):
        own = _Background.of(name, as_cells(model, observed), reference)
        changing |= own.check(reference)
        widest = own if own.width > (1 + _SAME) * widest.width else widest
        signals.append(own.cells.signal[own.order])
        if has_weights and (exact := exact_counts_of(model)):
            weights.append(exact.statistic_weights()[own.order])
    note = (
        "The points pool their signals' statistical errors with the background's, which therefore changes "
        f"between them. The toys take the largest, those of {widest.name}."
    )
    back = widest.order.argsort()
    stated = np.array(weights)[:, back] if weights else None
    return Grid(widest.cells, np.array(signals)[:, back], stated, [note] * changing)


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
        steps = np.where(cells.are("free"), 0.1, 1.5)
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
