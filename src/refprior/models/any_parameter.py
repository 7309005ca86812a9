"""A model whose parameter of interest is no signal strength: a mass, a fraction or a coupling, say."""

from typing import Any

import numpy as np

from refprior.errors import ComputationError, InputError
from refprior.models.caches import Uncached
from refprior.models.custom import CustomModel
from refprior.models.interests import InterestModel
from refprior.models.parts import stacked
from refprior.models.unbinned.channel import Channel
from refprior.models.unbinned.layout import LaidOutModel, Layout
from refprior.models.unbinned.model import UnbinnedModel
from refprior.numerics.arrays import Floats

_STEP = 1e-6
_NEGLIGIBLE = 20.0
_MOST_HALVINGS = 8
_SETTLED = 1e-2
_AT_ONCE = 500_000


class AnyParameter(Uncached, CustomModel):
    """An `InterestModel` with one parameter of interest, as a black box."""

    def __init__(self, interests: InterestModel) -> None:
        model, name, support = interests.whole, interests.parameter, interests.support
        if len(interests.nulls) > 1 or not interests.without_prior.all() or model.alternatives:
            raise InputError(
                "parametric shapes take one parameter of interest without a constraint, and one function; "
                "choose it with --poi, and freeze any index"
            )
        self._model, self._name, self._is_two_sided = model, name, interests.is_two_sided
        priors = dict(model.named_priors())
        start = priors.pop(name).nominal
        self._centre = model.central_nuisances()
        known = model.as_bins() is not None or (interests.is_smooth and isinstance(model, UnbinnedModel))
        super().__init__(
            self._logpdf,
            self._sample,
            support,
            null=interests.null,
            nuisances=priors,
            # A moving edge has no Fisher information, and only simulation shows that.
            information=self._information if known else None,
            guess=[start] if support[0] < start < support[1] else (),
        )
        self.notes, self.parameter = interests.notes, name

    @property
    def is_two_sided(self) -> bool:
        return self._is_two_sided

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
