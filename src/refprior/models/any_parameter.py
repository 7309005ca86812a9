"""A model whose parameter of interest is no signal strength: a mass, a fraction or a coupling, say."""

from typing import Any

import numpy as np

from refprior.errors import ComputationError, InputError
from refprior.models.caches import Uncached
from refprior.models.custom import CustomModel
from refprior.models.parts import stacked
from refprior.models.priors import Fixed, Free, Uniform
from refprior.models.unbinned.channel import Channel
from refprior.models.unbinned.layout import LaidOutModel, Layout
from refprior.models.unbinned.model import UnbinnedModel
from refprior.numerics.arrays import Floats

_STEP = 1e-6
_NEGLIGIBLE = 20.0
_MOST_HALVINGS = 8
_SETTLED = 1e-2
_AT_ONCE = 500_000


class Interest(str):
    """The note by which a reader says that a nuisance of its model is in truth the parameter of interest.

    Attributes
    ----------
    smooth
        The parameter is known to move no edge or step of a shape.
    """

    name: str
    support: tuple[float, float]
    smooth = False

    @classmethod
    def of(cls, name: str, low: float, high: float) -> "Interest":
        """For a parameter with this range."""
        note = cls(
            f"The expected events are not signal × {name} + background, so {name} is not treated as a "
            f"signal strength. It keeps its range in the file, from {low:g} to {high:g}."
        )
        note.name, note.support = name, (low, high)
        return note


def with_its_interest(model: Any, alone: bool) -> Any:
    """The model itself, unless it has an `Interest`. ``alone`` says that it comes from one input."""
    note = next((note for note in model.notes if isinstance(note, Interest)), None)
    if note is None:
        return model
    if not alone:
        raise InputError(f"{note.name} is no signal strength, so its model can't be combined; give it alone")
    if model.as_bins() is None and not isinstance(model, LaidOutModel):
        raise InputError(
            f"{note.name} is no signal strength, so functions can't be averaged; freeze their index"
        )
    if not isinstance(prior := model.parameters.get(note.name), Free | Uniform | Fixed):
        problem = "has no effect on the data" if prior is None else "has a constraint or a prior"
        raise InputError(f"the parameter of interest {note.name} {problem}; choose another with --poi")
    if isinstance(prior, Fixed):
        raise InputError(f"the parameter of interest {note.name} is frozen; choose another with --poi")
    return AnyParameter(model, note.name, note.support, note.smooth)


class AnyParameter(Uncached, CustomModel):
    """A template or unbinned model without a signal, one of whose nuisances takes the strength's place."""

    def __init__(self, model: Any, name: str, support: tuple[float, float], smooth: bool) -> None:
        self._model, self._name = model, name
        priors = dict(model.named_priors())
        start = priors.pop(name).nominal
        self._centre = model.central_nuisances()
        known = model.as_bins() is not None or (smooth and isinstance(model, UnbinnedModel))
        super().__init__(
            self._logpdf,
            self._sample,
            support,
            null=0.0 if support[0] <= 0 <= support[1] else None,
            nuisances=priors,
            # A moving edge has no Fisher information, and only simulation shows that.
            information=self._information if known else None,
            guess=[start] if support[0] < start < support[1] else (),
        )
        self.notes = tuple(str(note) if isinstance(note, Interest) else note for note in model.notes)

    def validate(self, observed: Any) -> Any:
        """The data in the underlying model's form."""
        return self._model.validate(observed)

    def expected_data(self, strength: float, nuisances: Floats) -> Any:
        return self._model.expected_data(0.0, self._rows(strength, self.named(nuisances))[0])

    def _rows(self, value: Any, nuisances: dict[str, Any]) -> Floats:
        return stacked({**nuisances, self._name: value}, self._model.nuisance_names, np.size(value))

    def _logpdf(self, data: Any, value: Any, /, **nuisances: Any) -> Any:
        rows = np.vstack([self._rows(value, nuisances), self._centre])
        logs = self._model.log_likelihoods(data, np.zeros(len(rows)), rows)
        # The shapes' integrals were laid out without the data, and must hold wherever the likelihood counts.
        if isinstance(self._model, LaidOutModel) and (counts := logs > logs.max() - _NEGLIGIBLE).any():
            events = self._model.events(data)
            logs[counts] += _corrections(self._model.layout, events, rows[counts], _MOST_HALVINGS)
        return logs[:-1] if np.ndim(value) else float(logs[0])

    def _sample(self, value: float, rng: np.random.Generator, /, **nuisances: float) -> Any:
        return self._model.simulate(0.0, self._rows(value, nuisances)[0], rng)

    def _information(self, value: Any, /, **nuisances: Any) -> Any:
        step = _STEP * np.maximum(np.abs(value), min(self.support[1] - self.support[0], 1.0))
        low, high = (np.clip(value + shift, *self.support) for shift in (-step, step))
        points = np.stack([self._rows(each, nuisances) for each in (low, value, high)], axis=1)
        if isinstance(self._model, UnbinnedModel):
            (channel,), (columns,) = self._model.layout.channels, self._model.layout.columns
            sums = _in_fine_cells(channel, points[:, :, columns], _MOST_HALVINGS)
        else:
            sums = _squared_changes(*(self._model.cell_rates(points[:, k])[1] for k in range(3)))
        information = sums / (high - low) ** 2
        return information if np.ndim(value) else float(information[0])

    def __repr__(self) -> str:
        return f"{self._model!r}, in {self._name}"


def _squared_changes(below: Floats, means: Floats, above: Floats) -> Floats:
    """A Poisson process's information is the sum over cells of each mean's squared slope over the mean."""
    return np.asarray(
        np.divide((above - below) ** 2, means, out=np.zeros(means.shape), where=means > 0).sum(1)
    )


def _corrections(layout: Layout, events: Any, rows: Floats, halvings: int) -> Floats:
    """What finer cells add to the log-likelihood at the rows whose shapes are poorly integrated."""
    poor, corrections = np.zeros(len(rows), bool), np.zeros(len(rows))
    for channel, columns in zip(layout.channels, layout.columns, strict=True):
        poor |= np.concatenate(
            [channel.is_poorly_integrated(some) for some in _in_parts(rows[:, columns], channel)]
        )
    if poor.any():
        finer = layout.with_channels([_finer(channel, halvings) for channel in layout.channels])
        fine, coarse = (
            own.log_likelihoods(events, np.zeros(poor.sum()), rows[poor]) for own in (finer, layout)
        )
        corrections[poor] = fine - coarse + _corrections(finer, events, rows[poor], halvings - 1)
    return corrections


def _in_fine_cells(channel: Channel, points: Floats, halvings: int) -> Floats:
    """`_squared_changes` for points by [row, below, at or above, nuisance], in cells that resolve each."""
    finer, sums = _finer(channel, halvings), []
    for some in _in_parts(points, channel):
        coarse, fine = (
            _squared_changes(*(own.rates(None, some[:, k])[1] for k in range(3))) for own in (channel, finer)
        )
        # Below the second term the changes are mostly rounding.
        unsettled = np.abs(fine - coarse) > _SETTLED * fine + 1e-22 * channel.yields(some[:, 1]).sum(axis=1)
        if (poor := unsettled | channel.is_poorly_integrated(some[:, 1])).any():
            fine[poor] = _in_fine_cells(finer, some[poor], halvings - 1)
        sums.append(fine)
    return np.concatenate(sums)


def _finer(channel: Channel, halvings: int) -> Channel:
    if not halvings:
        raise ComputationError("a shape gets too narrow to be integrated; narrow the range of its width")
    return channel.finer()


def _in_parts(rows: Floats, channel: Channel) -> list[Floats]:
    return np.array_split(rows, min(len(rows), 1 + len(rows) * channel.cells // _AT_ONCE))
