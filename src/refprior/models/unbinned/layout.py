"""Channels that share one array of nuisances: the form in which engines see an unbinned model."""

import copy
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refprior.errors import InputError
from refprior.models.adjustable import Adjustable
from refprior.models.caches import Uncached
from refprior.models.cells import Cells, Nuisance, from_deviates
from refprior.models.priors import Free, NuisancePrior
from refprior.models.priors.flat import refuse_free
from refprior.models.protocol import Capabilities, PoissonProcess
from refprior.models.scores import Scores, poisson_scores, stepped_deviates
from refprior.models.unbinned.cells import EventMesh
from refprior.models.unbinned.channel import Channel, Events
from refprior.models.unbinned.coordinates import Coordinate
from refprior.models.wording import prior_words
from refprior.numerics.arrays import Floats

_CHUNK = 200_000


class Layout(Uncached):
    """Channels, and for each the positions of its nuisances among all of them.

    Parameters
    ----------
    names
        For each channel, what its nuisances are called in the whole model. Equal names are one nuisance.
    """

    def __init__(self, channels: Sequence[Channel], names: Sequence[Sequence[str]]) -> None:
        priors: dict[str, NuisancePrior] = {}
        coordinates: dict[str, Coordinate] = {}
        for channel, own in zip(channels, names, strict=True):
            coordinates.update(zip(own, channel.coordinates, strict=True))
            for name, prior in zip(own, channel.priors, strict=True):
                if priors.setdefault(name, prior) != prior:
                    raise InputError(
                        f"the nuisance {name!r} has two priors, {priors[name]} and {prior}; "
                        "give it the same one in every category, or rename one"
                    )
        position = {name: k for k, name in enumerate(priors)}
        self.channels, self.names, self.priors = tuple(channels), tuple(priors), tuple(priors.values())
        self.coordinates = tuple(coordinates.values())
        self.columns = [np.array([position[name] for name in own], np.int64) for own in names]
        self.centre = self.values_at(np.zeros((1, len(priors))))
        self.is_fixed = all(channel.is_fixed for channel in channels)
        self.central_yields = [channel.yields(channel.centre)[0] for channel in channels]

    @functools.cached_property
    def signal_scales(self) -> dict[int, float]:
        """The gamma shape of each signal yield by its position; empty unless every one has its own."""
        shapes = {}
        for channel, columns, yields in zip(self.channels, self.columns, self.central_yields, strict=True):
            if (shape := channel.gamma_shapes[0]) < math.inf:
                shapes[int(columns[channel.names.index(str(channel.components[0].amount))])] = float(shape)
            elif yields[0] > 0 or channel.components[0].factors:
                return {}
        return shapes

    @property
    def free(self) -> dict[int, Free]:
        """The priors of the free parameters, by position."""
        return {k: prior for k, prior in enumerate(self.priors) if isinstance(prior, Free)}

    @functools.cached_property
    def shape_columns(self) -> set[int]:
        """The positions of the nuisances that change a parametric shape."""
        pairs = zip(self.channels, self.columns, strict=True)
        return {int(own[k]) for c, own in pairs for part in c.components for k in c.columns(part.shape.names)}

    def natural(self, deviates: Floats) -> Floats:
        """Natural coordinates from standard normal deviates, both by [draw, nuisance]."""
        columns = [own.natural(u) for own, u in zip(self.coordinates, deviates.T, strict=True)]
        return np.array(columns).T.reshape(deviates.shape)

    def values_at(self, natural: Floats) -> Floats:
        """The nuisances at natural coordinates."""
        columns = [own.at(z) for own, z in zip(self.coordinates, natural.T, strict=True)]
        return np.array(columns).T.reshape(natural.shape)

    def allowed(self, values: Floats) -> NDArray[np.bool_]:
        """For each draw, whether no polynomial or formula is negative. The priors are cut to such draws."""
        return self.clearance(values) > 0

    def clearance(self, values: Floats) -> Floats:
        """The least `Channel.clearance` by draw."""
        least = np.ones(len(values))
        for channel, columns in zip(self.channels, self.columns, strict=True):
            if channel.walls:
                least = np.minimum(least, channel.clearance(values[:, columns]))
        return least

    @functools.cached_property
    def nonlinear_columns(self) -> list[int]:
        """The positions of the nuisances in a user's function for a yield, or in a background's product."""
        found: set[int] = set()
        for channel, own in zip(self.channels, self.columns, strict=True):
            for k, component in enumerate(channel.components):
                varied = [factor for factor in component.factors if factor.names]
                for factor in varied:
                    if factor.opaque or (k > 0 and len(varied) > 1):
                        found.update(own[channel.columns(factor.names)].tolist())
        return sorted(found)

    @functools.cached_property
    def wall_columns(self) -> list[int]:
        """The positions of the nuisances that may make a shape negative."""
        pairs = zip(self.channels, self.columns, strict=True)
        return sorted({int(k) for channel, own in pairs for _, shape in channel.walls for k in own[shape]})

    def with_channels(self, channels: Sequence[Channel]) -> "Layout":
        """This layout with other versions of its channels."""
        other = copy.copy(self)
        other.channels = tuple(channels)
        return other

    def with_coordinates(self, changed: Mapping[int, Coordinate], wider: bool = False) -> "Layout":
        """This layout with some coordinates, given by position, narrowed, shifted or ``wider``."""
        coordinates = [changed.get(k, own) for k, own in enumerate(self.coordinates)]
        pairs = zip(self.channels, self.columns, strict=True)
        channels = [channel.with_coordinates([coordinates[k] for k in own], wider) for channel, own in pairs]
        return Layout(channels, [[self.names[k] for k in own] for own in self.columns])

    @functools.cached_property
    def rough(self) -> "Layout":
        """This layout with few cells."""
        return self.with_channels([channel.rougher() for channel in self.channels])

    @functools.cached_property
    def central_cells(self) -> Floats:
        """`cell_rates` at the central nuisances, by [signal or background, cell]."""
        return np.vstack(self.cell_rates(self.centre))

    def penalty(self, natural: Floats) -> Floats:
        """`Coordinate.penalty` by [derivative, draw, nuisance]."""
        terms = [own.penalty(z) for own, z in zip(self.coordinates, natural.T, strict=True)]
        return np.array(terms).reshape(-1, 3, len(natural)).transpose(1, 2, 0)

    def cell_rates(self, values: Floats) -> tuple[Floats, Floats]:
        """Expected signal at unit strength, and background, by [draw, cell of every channel's rule]."""
        rates = [c.rates(None, values[:, k]) for c, k in zip(self.channels, self.columns, strict=True)]
        return np.hstack([r[0] for r in rates]), np.hstack([r[1] for r in rates])

    def log_likelihoods(self, data: Sequence[Events], strengths: Floats, values: Floats) -> Floats:
        """The extended likelihood by draw, as a density of unordered events or a probability of counts."""
        from scipy.special import xlogy

        total = np.zeros(len(values))
        for channel, columns, events in zip(self.channels, self.columns, data, strict=True):
            step = 1 + _CHUNK // (len(events.counts) + channel.cells)
            for rows in (slice(start, start + step) for start in range(0, len(values), step)):
                signal, background, yields = channel.rates(events.points, values[rows][:, columns])
                total[rows] += xlogy(events.counts, strengths[rows, None] * signal + background).sum(axis=1)
                total[rows] -= strengths[rows] * yields[:, 0] + yields[:, 1:].sum(axis=1)
            total += channel.log_combinatorial(events)
        return np.where(np.isnan(total), -math.inf, total)


class LaidOutModel(Adjustable, Capabilities):
    """What `UnbinnedModel` and `JointModel` have in common."""

    support = (0.0, math.inf)
    null = 0.0
    layout: Layout
    notes: tuple[str, ...]
    channel_names: tuple[str, ...] = ("",)

    @property
    def nuisance_names(self) -> tuple[str, ...]:
        """The name of each uncertain yield and each nuisance of the shapes."""
        return self.layout.names

    def central_nuisances(self) -> Floats:
        """The means of the gamma priors, the starts of free parameters, and the medians of the others."""
        return np.array(self.layout.centre[0])

    def draw_nuisances(self, strength: float, rng: np.random.Generator) -> Floats:
        """One draw from the priors."""
        layout = self.layout
        refuse_free([layout.names[k] for k in layout.free])
        for tries in (1, 16, 256, 4096, 65_536):
            deviates = rng.standard_normal((tries, len(layout.names))).clip(-5, 5)
            values = layout.values_at(layout.natural(deviates))
            if (allowed := layout.allowed(values)).any():
                return np.array(values[allowed.argmax()])
        raise InputError(
            "almost every draw from the priors makes a shape negative; narrow those of its parameters"
        )

    def draw_many(self, strength: float, size: int, rng: np.random.Generator) -> Floats:
        """Independent draws. Those that make a shape negative are drawn again."""
        layout = self.layout
        refuse_free([layout.names[k] for k in layout.free])
        values = layout.values_at(layout.natural(rng.standard_normal((size, len(layout.names))).clip(-5, 5)))
        for row in np.flatnonzero(~layout.allowed(values)):
            values[row] = self.draw_nuisances(strength, rng)[: len(layout.names)]
        return values

    def log_likelihood(self, observed: Any, strength: float, nuisances: Floats) -> float:
        """The extended log-likelihood."""
        return float(self.log_likelihoods(observed, np.array([strength]), np.array([nuisances], float))[0])

    def log_likelihoods(self, observed: Any, strengths: Floats, nuisances: Floats) -> Floats:
        """The same for each strength and its row of nuisances."""
        return self.layout.log_likelihoods(self.events(observed), strengths, nuisances)

    def cell_rates(self, nuisances: Floats) -> tuple[Floats, Floats]:
        """Signal at unit strength and background by [draw, cell], in cells that hold all the information."""
        return self.layout.rough.cell_rates(nuisances)

    def events(self, observed: Any) -> list[Events]:
        """Validated data, by channel."""
        raise NotImplementedError

    def named_priors(self) -> Mapping[str, NuisancePrior]:
        return dict(zip(self.layout.names, self.layout.priors, strict=True))

    def as_process(self) -> PoissonProcess:
        return self

    @property
    def has_binned_shapes(self) -> bool:
        return all(channel.is_binned for channel in self.layout.channels)

    @property
    def windows(self) -> list[str]:
        """In words, the range of each channel."""
        return [str(channel.window) for channel in self.layout.channels]

    def mesh(self, models: Iterable["LaidOutModel"]) -> EventMesh:
        """Cells that resolve the signals of all these models."""
        return EventMesh(model.layout.channels for model in models)

    def cells(self, observed: Any, mesh: EventMesh) -> Cells:
        """The events and the background, gathered in the cells of a mesh."""
        layout = self.layout
        nuisances = [Nuisance(own.at_deviates) for own in layout.coordinates]
        for k, prior in layout.free.items():
            nuisances[k] = Nuisance(from_deviates(prior, layout.centre[0, k]), free=True)
        background = functools.partial(mesh.backgrounds, layout.channels, layout.columns)
        counts, unpooled = (
            mesh.counts(layout.channels, self.events(observed)),
            np.zeros(len(mesh.names), bool),
        )
        return Cells(mesh.names, counts, nuisances, background, unpooled)

    def scores(self, controls_only: bool) -> Scores:
        layout = self.layout
        free = np.array([not prior.is_proper for prior in layout.priors], bool)
        flat = np.array([prior.is_flat for prior in layout.priors], bool) & ~free

        def at(place: Floats) -> Floats:
            signals, backgrounds = layout.rough.cell_rates(layout.values_at(stepped_deviates(flat, place)))
            return poisson_scores(signals[0], backgrounds)

        return Scores(flat, free, at)

    def describe_priors(self, flat: bool) -> list[tuple[str, str]]:
        return [prior_words(prior, flat) for prior in self.layout.priors]
