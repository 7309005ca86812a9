"""Binned counts whose yields share systematic uncertainties."""

import copy
import functools
import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from refprior.errors import InputError
from refprior.models.caches import Uncached
from refprior.models.cells import Cells, Nuisance, from_deviates, numbered
from refprior.models.masking import counts_with_masked
from refprior.models.names import listed, matching
from refprior.models.priors import Choice, Fixed, Free, Normal, NuisancePrior, Uniform
from refprior.models.protocol import Bins, Capabilities, PoissonProcess
from refprior.models.scores import Scores, poisson_scores, stepped
from refprior.models.template.by_sample import put_together, taken_apart
from refprior.models.template.compiler import channel_size, compile_spec
from refprior.models.template.coordinates import coordinate_table, unconstrain
from refprior.models.template.editable import Editable
from refprior.models.template.kernels import constrain_rows, yield_rows
from refprior.models.template.layout import Column, Layout, Size, aligned_zeros
from refprior.models.template.masks import maskable_names, masked_bins, with_masked, without_masked
from refprior.models.template.spec import BinScale, Channel, Ensemble, Morph, PooledError, Scale, Shift, Spec
from refprior.models.wording import prior_words
from refprior.models.yields import ChannelYields
from refprior.numerics.arrays import Floats

_HELD_WIDTH = 1e-100


class TemplateModel(Uncached, Editable, Capabilities):
    """Poisson counts with means ``strength * signal(nuisances) + background(nuisances)``.

    Workspaces, datacards and simplified likelihoods are all read into this model. Its data are one
    flat array of counts, channel after channel. Methods that change it return a new model, and
    pick parameters by name, by group, or with the wildcards ``*`` and ``?``.

    Attributes
    ----------
    spec, whole_spec
        The description of the likelihood, and the same with any masked bins and their parameters.
    priors, bounds, prior_means, prior_sds
        For each nuisance. Means and widths are those before any cut, and NaN for free parameters.
    free_names
        The nuisances that have no evidence-based prior.
    control_bins, clipped_bins
        Masks of the bins in control channels, and of those where a negative total counts as zero.
    discrete
        The positions of the nuisances that pick a member of an ensemble.
    """

    support = (0.0, math.inf)
    null = 0.0
    windows = ()

    def __init__(self, spec: Spec) -> None:
        self.whole_spec = spec
        self.spec = spec = without_masked(spec)
        self.notes, self.parameter = tuple(spec.notes), spec.parameter
        self.channel_names = tuple(channel.name for channel in spec.channels)
        if not spec.channels:
            raise InputError("the model has no channels; give it at least one")
        if repeated := [name for name, count in Counter(self.channel_names).items() if count > 1]:
            raise InputError(f"two channels are called {repeated[0]!r}; rename one")
        sizes = [channel_size(channel) for channel in spec.channels]
        self.bins = sum(sizes)
        self._masked = np.concatenate([masked_bins(channel) for channel in self.whole_spec.channels])
        self.channel_slices = tuple(
            itertools.starmap(slice, itertools.pairwise(itertools.accumulate(sizes, initial=0)))
        )
        self.control_bins = np.repeat([channel.control for channel in spec.channels], sizes)
        self.has_control_channels = bool(self.control_bins.any())
        self.clipped_bins = np.repeat([channel.clip for channel in spec.channels], sizes)

        for name, prior in spec.parameters.items():
            prior.check(f"parameter {name!r}")
        varied = {name: prior for name, prior in spec.parameters.items() if not isinstance(prior, Fixed)}
        self.nuisance_names, self.priors = tuple(varied), tuple(varied.values())
        self.free_names = tuple(name for name, prior in varied.items() if isinstance(prior, Free))
        self.discrete = np.flatnonzero([isinstance(prior, Choice) for prior in self.priors])
        self._centres = np.array([prior.nominal for prior in self.priors], float)
        self.bounds = np.array([prior.support() for prior in self.priors], float).reshape(-1, 2)
        moments = np.array([prior.moments() for prior in self.priors], float).reshape(-1, 2)
        self.prior_means, self.prior_sds = moments.T

        index, reals = compile_spec(spec, self.nuisance_names)
        self._layouts = [Layout(index, reals, coordinate_table(varied, flat)) for flat in (False, True)]
        self.has_signal = any(s.signal and np.any(s.nominal) for c in spec.channels for s in c.samples)
        self._reachable = np.concatenate([_reachable(channel) for channel in spec.channels])

    def require_signal(self) -> None:
        """Raise `InputError` if no bin expects any signal."""
        if not self.has_signal and self._masked.any() and self.unmasked().has_signal:
            raise InputError(
                "only masked channels expect a signal, so the data say nothing about its strength; fit the "
                "background only, or keep a channel that has one"
            )
        if not self.has_signal:
            raise InputError(
                f"there is no signal in {listed(self.channel_names)}, so the data say nothing about its "
                "strength; combine this with an input that has one or, for a workspace, give a signal "
                "patch (--patch), its yields (--signal-yields) or name the normfactor that is the strength "
                "(--poi)"
            )

    def bin_name(self, index: int) -> str:
        """How messages refer to a bin."""
        channel, bins = next(
            pair for pair in zip(self.spec.channels, self.channel_slices, strict=True) if index < pair[1].stop
        )
        return _bin_name(channel, index - bins.start)

    def validate(self, observed: Any) -> Floats:
        """One count for each bin, from a flat list or a dictionary by channel. Masked ones are dropped."""
        counts = self.whole_data(observed)[~self._masked]
        if (bad := np.flatnonzero((counts > 0) & ~self._reachable)).size:
            raise InputError(
                f"{self.bin_name(bad[0])}: observed is {counts[bad[0]]:g} but no sample expects any event; "
                "give the bin a background or leave it out"
            )
        return counts

    def whole_data(self, observed: Any) -> Floats:
        if not isinstance(observed, Mapping):
            return counts_with_masked(observed, "observed", self._masked)
        masks = {channel.name: masked_bins(channel) for channel in self.whole_spec.channels}
        if not set(self.channel_names) <= set(observed) <= set(masks):
            raise InputError(f"observed must have exactly the channels {listed(self.channel_names)}")
        parts = [counts_with_masked(observed.get(n), f"observed[{n!r}]", own) for n, own in masks.items()]
        return np.concatenate(parts)

    def central_nuisances(self) -> Floats:
        """The values that give the nominal prediction; for free parameters, their starting values."""
        return self._centres.copy()

    def draw_nuisances(self, strength: float, rng: np.random.Generator) -> Floats:
        """One draw from the evidence-based priors, given that no total is negative."""
        return np.asarray(self.draw_many(strength, 1, rng)[0])

    def draw_many(self, strength: float, size: int, rng: np.random.Generator) -> Floats:
        """Independent draws like those of `draw_nuisances`, one in each row."""
        if self.free_names:
            raise InputError(
                f"{listed(self.free_names)}: a free parameter has no prior to draw from; give it a prior, "
                "freeze it, or name the control channels that measure it"
            )
        nuisances, pending = np.empty((size, len(self.priors))), np.arange(size)
        for _ in range(1000):
            columns = [prior.draw(pending.size, rng) for prior in self.priors]
            nuisances[pending] = np.reshape(columns, (len(columns), pending.size)).T
            negative = ~(self.expected_counts(strength, nuisances[pending]) >= 0)
            if not (pending := pending[negative.any(axis=1)]).size:
                return nuisances
        worst = int(negative.sum(axis=0).argmax())
        raise InputError(f"{self.bin_name(worst)}: the expected count is nearly always negative")

    def yields(self, nuisances: ArrayLike) -> tuple[Floats, Floats]:
        """Each bin's signal at unit strength, and its background. Rows of nuisances give rows of each."""
        values = np.array(nuisances, float, order="C")
        if values.shape[-1:] != self._centres.shape:
            raise InputError(f"nuisances has shape {values.shape}; give {len(self.priors)} values")
        rows = values.reshape(math.prod(values.shape[:-1]), len(self.priors))
        for j in self.discrete:
            if not np.isin(rows[:, j], np.arange(self.bounds[j, 1])).all():
                raise InputError("a nuisance that picks a member of an ensemble must be that member's index")
        totals = np.empty((*values.shape[:-1], 2 * self.bins))
        yield_rows(self.layout(), rows, self.workspace(), totals.reshape(len(rows), 2 * self.bins))
        return totals[..., : self.bins], totals[..., self.bins :]

    def is_linear_in_free(self, steps: Floats | None = None) -> bool:
        """Whether the yields are linear in the free parameters, which then can't make modes by themselves.

        With ``steps``, by nuisance, it asks of those that have one instead.
        """
        rows = np.tile(self._centres, (3, 1))
        if steps is None:
            steps = np.isnan(self.prior_sds) * np.maximum(np.abs(self._centres), 1.0)
        if not (free := steps > 0).any():
            return True
        (low, high), sizes = self.bounds[free].T, steps[free]
        ends = np.maximum(low, rows[0, free] - sizes), np.minimum(high, rows[0, free] + sizes)
        # Three points on a line through the ranges, in a direction that no symmetry of a model can share.
        shares = 0.5 + np.outer([-0.4, 0.0, 0.4], np.cos(np.arange(1, sizes.size + 1)))
        rows[:, free] = ends[0] + shares * (ends[1] - ends[0])
        first, middle, last = np.hstack(self.yields(rows))
        return bool((np.abs(first + last - 2 * middle) <= 1e-9 * (np.abs(first) + np.abs(last))).all())

    def expected_counts(self, strength: float | Floats, nuisances: ArrayLike) -> Floats:
        """The Poisson mean of each bin."""
        signal, background = self.yields(nuisances)
        return np.maximum(strength * signal + background, np.where(self.clipped_bins, 0.0, -np.inf))

    def simulate(self, strength: float, nuisances: Floats, rng: np.random.Generator) -> Floats:
        """One count for each bin."""
        return rng.poisson(np.maximum(self.expected_counts(strength, nuisances), 0.0)).astype(float)

    def log_likelihood(self, observed: Floats, strength: float, nuisances: Floats) -> float:
        """The Poisson log-probability of the counts."""
        return float(self.log_likelihoods(observed, np.array([strength]), np.asarray(nuisances)[None])[0])

    def log_likelihoods(self, observed: Floats, strengths: Floats, nuisances: Floats) -> Floats:
        """The same for each strength and its row of nuisances."""
        from scipy.special import gammaln, xlogy

        expected = self.expected_counts(strengths[:, None], nuisances)
        logs = (xlogy(observed, expected) - expected).sum(axis=1) - gammaln(np.add(observed, 1)).sum()
        return np.where((expected >= 0).all(axis=1), logs, -math.inf)

    def cell_rates(self, nuisances: Floats) -> tuple[Floats, Floats]:
        """The `yields`, under the name that models of events give theirs."""
        return self.yields(nuisances)

    def log_constraints(self, nuisances: Floats) -> float:
        """The logarithm of the evidence-based priors, up to a constant."""
        if ((nuisances < self.bounds[:, 0]) | (nuisances > self.bounds[:, 1])).any():
            return -math.inf
        pairs = zip(self.priors, nuisances, strict=True)
        return sum(float(prior.logpdf(value)) for prior, value in pairs if prior.is_proper)

    @property
    def parameters(self) -> Mapping[str, NuisancePrior]:
        return self.whole_spec.parameters

    @property
    def groups(self) -> Mapping[str, Sequence[str]]:
        return self.whole_spec.groups

    def with_parameters(self, changes: Mapping[str, NuisancePrior]) -> "TemplateModel":
        return self._with(parameters={**self.parameters, **changes})

    def with_free_power(self, power: float) -> "TemplateModel":
        """Give the free normalisations the prior ``k**power``, whatever the strength's prior."""
        changes = {
            name: replace(prior, power=power)
            for name, prior in self.spec.parameters.items()
            if isinstance(prior, Free) and prior.power is None
        }
        return self.with_parameters(changes)

    def with_control_channels(self, *patterns: str) -> "TemplateModel":
        """Mark these channels, and no others, as the control regions."""
        channels = self.whole_spec.channels
        names = [channel.name for channel in channels]
        chosen = {name for pattern in patterns for name in matching(pattern, names, "channel")}
        return self._with(channels=[replace(c, control=c.name in chosen) for c in channels])

    def holding(self, values: Mapping[int, float]) -> Self:
        """A cheap `freeze`, by position. Each stays a nuisance, with a normal prior too narrow to matter."""
        other, priors = copy.copy(self), list(self.priors)
        other._layouts = [layout._replace(priors=layout.priors.copy()) for layout in self._layouts]
        for name in ("_centres", "bounds", "prior_means", "prior_sds"):
            setattr(other, name, getattr(self, name).copy())
        for j, value in values.items():
            priors[j] = Normal(value, _HELD_WIDTH)
            other._centres[j] = other.prior_means[j] = value
            other.bounds[j], other.prior_sds[j] = (-math.inf, math.inf), _HELD_WIDTH
            for layout in other._layouts:
                layout.priors[j] = coordinate_table({"": priors[j]}, False)[0]
        other.priors, held = tuple(priors), {self.nuisance_names[j] for j in values}
        other.free_names = tuple(name for name in self.free_names if name not in held)
        return other

    def in_units(self, units: Mapping[int, float]) -> Self:
        """The same model, with these units for the coordinates of signed free parameters, by position."""
        other = self.holding({})
        for j, unit in units.items():
            row = coordinate_table({"": Free(self._centres[j] / unit, *self.bounds[j] / unit)}, False)[0]
            row[[Column.ORIGIN, Column.UNIT]] *= unit
            for layout in other._layouts:
                layout.priors[j] = row
        return other

    def layout(self, flat: bool = False) -> Layout:
        """The arrays for the kernels. Free normalisations are flat if asked, and go as k^−½ otherwise."""
        return self._layouts[bool(flat)]

    def workspace(self) -> Floats:
        """Scratch memory for the kernels; each thread needs its own."""
        return aligned_zeros(self.layout().index[Size.WORK])

    def to_natural(self, coordinates: ArrayLike) -> Floats:
        """The nuisances at unconstrained coordinates, which run along the last axis."""
        points = np.array(coordinates, float, order="C")
        rows = points.reshape(math.prod(points.shape[:-1]), len(self.priors))
        constrain_rows(self.layout(), rows, self.workspace(), rows)
        return points

    def to_unconstrained(self, nuisances: ArrayLike) -> Floats:
        """The inverse of `to_natural`."""
        return unconstrain(self.layout().priors, np.asarray(nuisances, float))

    def start(self) -> Floats:
        """The coordinates of the central values, moved off any bound."""
        return unconstrain(self.layout().priors, self._centres, margin=0.3)

    def as_process(self) -> PoissonProcess:
        return self

    def as_bins(self) -> Bins:
        return self

    def mesh(self, models: Iterable[Any]) -> None:
        """The bins are the cells, whatever the signal."""

    def cells(self, observed: Floats, mesh: None) -> Cells:
        """The bins, with every nuisance."""
        centres = self.central_nuisances()
        nuisances = [
            Nuisance(from_deviates(prior, centre), isinstance(prior, Free))
            for prior, centre in zip(self.priors, centres, strict=True)
        ]
        names, pooled = map(self.bin_name, range(self.bins)), np.zeros(self.bins, bool)
        for channel, bins in zip(self.spec.channels, self.channel_slices, strict=True):
            pooled[bins] = bool(_bin_factors(channel, signal=True) & _bin_factors(channel, signal=False))

        def evaluate(values: Floats) -> Floats:
            totals = self.yields(values)[1]
            return np.where(totals >= 0, totals, np.where(self.clipped_bins, 0.0, np.nan))

        return Cells(numbered(names), observed, nuisances, evaluate, pooled)

    @property
    def maskable_names(self) -> Sequence[str]:
        return maskable_names(self.whole_spec)

    def without(self, names: Collection[str]) -> Self | None:
        spec = with_masked(self.whole_spec, names)
        return None if all(np.all(channel.masked) for channel in spec.channels) else self.with_spec(spec)

    def unmasked(self) -> Self:
        channels = [replace(channel, masked=False) for channel in self.whole_spec.channels]
        return self._with(channels=channels) if self._masked.any() else self

    def with_notes(self, *notes: str) -> Self:
        return self._with(notes=[*self.whole_spec.notes, *notes])

    def with_parameter_name(self, name: str) -> Self:
        return self if name == self.parameter else self._with(parameter=name, strength_names=[name])

    def named_priors(self) -> Mapping[str, NuisancePrior]:
        return dict(zip(self.nuisance_names, self.priors, strict=True))

    @property
    def masked_priors(self) -> Mapping[str, NuisancePrior]:
        fitted = self.spec.parameters
        return {n: p for n, p in self.parameters.items() if n not in fitted and not isinstance(p, Fixed)}

    def channel_yields(self, observed: Any, values: Floats, bins: Any) -> list[ChannelYields]:
        apart = self._apart
        totals = apart.yields(values)[1]
        pieces = (totals[:, own] for own in apart.channel_slices)
        named = {n: np.array([p.value]) for n, p in self.parameters.items() if isinstance(p, Fixed)}
        named |= dict(zip(apart.nuisance_names, values.T, strict=True))
        counts = np.full(len(self._masked), np.nan) if observed is None else self.whole_data(observed)
        channels = []
        for channel in self.whole_spec.channels:
            masked = masked_bins(channel)
            own, counts = np.split(counts, [len(masked)])
            labels = [_bin_name(channel, index) for index in range(len(masked))]
            edges = None if channel.edges is None else np.array(channel.edges, float)
            samples = put_together(channel, pieces, named)
            channels.append(ChannelYields(channel.name, labels, edges, own, masked, samples, channel.clip))
        return channels

    @functools.cached_property
    def _apart(self) -> "TemplateModel":
        """A channel for each sample. The nuisances that only masked bins have come last."""
        return TemplateModel(
            Spec(taken_apart(self.whole_spec.channels), {**self.spec.parameters, **self.parameters})
        )

    def scores(self, controls_only: bool) -> Scores:
        flat = np.array([isinstance(prior, Uniform) for prior in self.priors], bool)
        free = np.isnan(self.prior_sds)

        def at(place: Floats) -> Floats:
            point, (low, high) = self.central_nuisances(), self.bounds[flat].T
            point[flat] = low + (high - low) * place
            steps = np.where(free, np.maximum(np.abs(point), 1.0), self.prior_sds)
            steps[self.discrete] = 0.0
            signals, backgrounds = self.yields(stepped(point, steps))
            rows = poisson_scores(signals[0] * (not controls_only), backgrounds)
            return np.asarray(rows[self.control_bins] if controls_only else rows)

        return Scores(flat, free, at)

    def describe_priors(self, flat: bool) -> list[tuple[str, str]]:
        return [prior_words(prior, flat) for prior in self.priors]

    def with_spec(self, spec: Spec) -> Self:
        return type(self)(spec)

    def _with(self, **changes: Any) -> Self:
        return self.with_spec(replace(self.whole_spec, **changes))

    def __repr__(self) -> str:
        sizes = {"channel": len(self.channel_names), "bin": self.bins, "nuisance": len(self.priors)}
        return f"TemplateModel({', '.join(f'{n} {word}' + 's' * (n != 1) for word, n in sizes.items())})"


def _bin_name(channel: Channel, index: int) -> str:
    if channel.labels is not None:
        return str(channel.labels[index])
    return channel.name if np.size(channel.samples[0].nominal) == 1 else f"{channel.name} bin {index + 1}"


def _bin_factors(channel: Channel, signal: bool) -> set[str]:
    modifiers = (m for sample in channel.samples if sample.signal == signal for m in sample.modifiers)
    return {
        name for m in modifiers if isinstance(m, BinScale) for name in m.parameters if isinstance(name, str)
    }


def _reachable(channel: Channel) -> Any:
    """The bins in which some value of the nuisances can give an event."""
    reachable = np.any([np.ravel(sample.nominal) > 0 for sample in channel.samples], axis=0)
    if not reachable.all():
        for sample, modifier in ((s, modifier) for s in channel.samples for modifier in s.modifiers):
            if isinstance(modifier, Scale | BinScale):
                reachable |= np.ravel(sample.nominal) < 0
            elif isinstance(modifier, Morph):
                reachable |= np.ravel(modifier.up).astype(bool) | np.ravel(modifier.down).astype(bool)
            elif isinstance(modifier, PooledError | Shift | Ensemble):
                reachable |= np.reshape(modifier[1], (-1, len(reachable))).astype(bool).any(axis=0)
    return reachable
