"""A model whose parameter of interest is no signal strength: a mass, a fraction or a coupling, say."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import compress, product
from typing import Any, cast

import numpy as np

from refprior.errors import ComputationError, InputError
from refprior.models.caches import Uncached
from refprior.models.custom import CustomModel
from refprior.models.interests import InterestModel
from refprior.models.parts import stacked
from refprior.models.priors import Free
from refprior.models.unbinned.channel import Channel
from refprior.models.unbinned.layout import LaidOutModel, Layout
from refprior.numerics.arrays import Floats
from refprior.numerics.neighbours import beside

_NEGLIGIBLE = 20.0
_MOST_HALVINGS = 8
_SETTLED = 1e-2
_AT_ONCE = 500_000
# Of the components of a cell's total. Only so near its limit is a deficit's prior too low.
_BLUNT = 3e-5


class AnyParameter(Uncached, CustomModel):
    """An `InterestModel` as a black box. Any other parameters of interest are among its nuisances.

    Its `information` is then the determinant of that of them all.
    """

    def __init__(self, interests: InterestModel) -> None:
        model, name, support = interests.whole, interests.parameter, interests.support
        if not interests.without_prior.all() or model.alternatives:
            raise InputError(
                f"{name} is no plain factor on a signal, so with parametric shapes no parameter of interest "
                "may have a constraint, and there must be one function; use --poi, and freeze any index"
            )
        self.interests, self._model, self._name = interests, model, name
        self.has_joint_information = len(interests.nulls) > 1 or has_deficits(interests)
        priors = dict(model.named_priors())
        start = priors.pop(name).nominal
        self._centre = model.central_nuisances()
        super().__init__(
            self._logpdf,
            self._sample,
            support,
            null=interests.null,
            nuisances=priors,
            # A moving edge has no Fisher information, and only simulation shows that.
            information=self._information if has_information(interests) else None,
            guess=[start] if support[0] < start < support[1] else (),
        )
        self.notes, self.parameter = interests.notes, name
        self.has_asimov_data = self.information is not None
        self.is_regular = self.has_asimov_data and has_deficits(interests)
        self.information_accuracy = _BLUNT * self.is_regular

    @property
    def is_two_sided(self) -> bool:
        return self.interests.is_two_sided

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
        model, columns = self._model, self.interests.columns
        # By [row, the point itself and then below and above it in each parameter of interest, nuisance].
        points = np.repeat(self._rows(value, nuisances)[:, None], 1 + 2 * len(columns), axis=1)
        spans = np.ones(len(points))
        for k, (name, column) in enumerate(zip(self.interests.nulls, columns, strict=True)):
            below, above = beside(points[:, 0], column, self.interests.parameters[name].support())
            points[:, 2 * k + 1], points[:, 2 * k + 2] = below, above
            spans *= (above - below)[:, column]
        sums, counts, first = np.zeros((len(points), len(columns), len(columns))), model, 0
        if isinstance(model, LaidOutModel):
            for channel, own in zip(model.layout.channels, model.layout.columns, strict=True):
                if np.isin(columns, own).any():
                    sums += _in_fine_cells(channel, points[:, :, own], _MOST_HALVINGS)
            counts, first = getattr(model, "separate", None), len(model.layout.names)
        if counts is not None:
            sums += _products_of_changes(lambda rows: counts.cell_rates(rows)[1], points[:, :, first:])
        information = np.linalg.det(sums).clip(0) / spans**2
        return information if np.ndim(value) else float(information[0])

    def __repr__(self) -> str:
        return f"{self._model!r}, in {self._name}"


def with_deficits(interests: InterestModel) -> InterestModel:
    """The model in which a shape's yield may be negative, if the range of a parameter makes it so."""
    signed = {}
    standard = dict(zip(interests.nulls, interests.standard_values.tolist(), strict=True))
    steps = np.outer(np.geomspace(1e-3, 1e6, 145), [-1, 1]).ravel()
    channels = [channel for layout in _layouts(interests) for channel in layout.channels]
    for name, channel in product(compress(standard, interests.without_prior), channels):
        if name not in channel.names:
            continue
        values = (standard[name] + steps).clip(*interests.parameters[name].support())
        rows = channel.centre.repeat(len(values), axis=0)
        rows[:, channel.names.index(name)] = values
        for factor in (own for c in channel.components for own in c.factors if name in own.names):
            with np.errstate(all="ignore"):
                if (factor.evaluate(rows[:, channel.columns(factor.names)]) < 0).any():
                    signed[name] = replace(cast(Free, interests.parameters[name]), allows_deficit=True)
    changes = {name: prior for name, prior in signed.items() if prior != interests.parameters[name]}
    return interests.with_parameters(changes) if changes else interests


def has_deficits(interests: InterestModel) -> bool:
    """Whether `with_deficits` has found any."""
    return any(channel.signed for layout in _layouts(interests) for channel in layout.channels)


def _layouts(interests: InterestModel) -> list[Layout]:
    models = interests.whole.alternatives.values() or [interests.whole]
    return [model.layout for model in models if isinstance(model, LaidOutModel)]


def has_information(interests: InterestModel) -> bool:
    """Whether no parameter of interest may move an edge or a step of a shape."""
    moved = {
        layout.names[columns[k]]
        for layout in _layouts(interests)
        for channel, columns in zip(layout.channels, layout.columns, strict=True)
        for part in channel.components
        if not part.shape.smooth
        for k in channel.columns(part.shape.names)
    }
    return interests.is_smooth or moved.isdisjoint(interests.parameters_of_interest)


def _products_of_changes(
    rates: Callable[[Floats], Floats], points: Floats, floor: Floats | float = 0.0
) -> Floats:
    """A Poisson process's information is the sum over cells of two slopes of each mean, over the mean."""
    means, *moved = (rates(own) for own in points.swapaxes(0, 1))
    changes = np.stack([above - below for below, above in zip(moved[::2], moved[1::2], strict=True)], axis=1)
    means = np.hypot(means.clip(0), floor)
    changes /= np.sqrt(np.where(means > 0, means, np.inf))[:, None]
    return np.asarray(changes @ changes.swapaxes(1, 2))


def _corrections(layout: Layout, events: Any, rows: Floats, halvings: int) -> Floats:
    """What finer cells add to the log-likelihood at the rows whose shapes are poorly integrated."""
    poor, corrections = np.zeros(len(rows), bool), np.zeros(len(rows))
    for channel, columns in zip(layout.channels, layout.columns, strict=True):
        poor |= np.concatenate(
            [
                channel.is_poorly_integrated(some, at_events=True)
                for some in _in_parts(rows[:, columns], channel)
            ]
        )
    if poor.any():
        finer = layout.with_channels([_finer(channel, halvings) for channel in layout.channels])
        fine, coarse = (
            own.log_likelihoods(events, np.zeros(poor.sum()), rows[poor]) for own in (finer, layout)
        )
        corrections[poor] = fine - coarse + _corrections(finer, events, rows[poor], halvings - 1)
    return corrections


def _in_fine_cells(channel: Channel, points: Floats, halvings: int) -> Floats:
    """`_products_of_changes` in cells that resolve the shapes of each row."""
    finer, sums = _finer(channel, halvings), []
    for some in _in_parts(points, channel):
        coarse, fine = (_products_in(own, some) for own in (channel, finer))
        change, size = (np.abs(own.diagonal(axis1=1, axis2=2)) for own in (fine - coarse, fine))
        # Below the second term the changes are mostly rounding.
        unsettled = change > _SETTLED * size + 1e-22 * np.abs(channel.signed_yields(some[:, 0])).sum(
            axis=1, keepdims=True
        )
        if (poor := unsettled.any(axis=1) | channel.is_poorly_integrated(some[:, 0])).any():
            fine[poor] = _in_fine_cells(finer, some[poor], halvings - 1)
        sums.append(fine)
    return np.concatenate(sums)


def _rates(channel: Channel, rows: Floats) -> Floats:
    """By [row, cell]. They go on through zero, so that differences beside a deficit's limit are right."""
    return np.asarray(sum(_parts(channel, rows)))


def _parts(channel: Channel, rows: Floats) -> list[Floats]:
    pairs = zip(channel.signed_yields(rows).T[1:], channel.densities(None, rows)[1:], strict=True)
    return [own[:, None] * cells for own, cells in pairs]


def _products_in(channel: Channel, points: Floats) -> Floats:
    """Where a deficit empties a cell the information has a pole, which is blunted for the rule to resolve."""
    floor = _BLUNT * np.abs(_parts(channel, points[:, 0])).sum(axis=0) if channel.signed else 0.0
    return _products_of_changes(partial(_rates, channel), points, floor)


def _finer(channel: Channel, halvings: int) -> Channel:
    if not halvings:
        raise ComputationError("a shape gets too narrow to be integrated; narrow the range of its width")
    return channel.finer()


def _in_parts(rows: Floats, channel: Channel) -> list[Floats]:
    return np.array_split(rows, min(len(rows), 1 + len(rows) * channel.cells // _AT_ONCE))
