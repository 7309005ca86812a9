"""The channels and the bins in which the user wants yields shown."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np

from refprior.errors import InputError
from refprior.models.names import matching
from refprior.models.protocol import Model
from refprior.models.yields import ChannelYields, signal_is_masked
from refprior.numerics.arrays import Floats, Integers


class _Named(Protocol):
    @property
    def name(self) -> str: ...


_Channel = TypeVar("_Channel", bound=_Named)


def chosen_channels(channels: Sequence[_Channel], patterns: Sequence[str]) -> list[_Channel]:
    """Those that match, in the order of the patterns; all of them if there is no pattern."""
    if not patterns:
        return list(channels)
    names = [channel.name for channel in channels]
    found = dict.fromkeys(name for pattern in patterns for name in matching(pattern, names, "channel"))
    return [channel for name in found for channel in channels if channel.name == name]


@dataclass(frozen=True)
class Choice:
    """The arguments of `FitSummary.sample_yields` that choose what is shown, and the bins to hide."""

    channels: str | Sequence[str] = ()
    bins: Any = None
    hidden: Mapping[str, Any] = field(default_factory=dict)

    def records(
        self, model: Model, data: Any, nuisances: Floats, rng: np.random.Generator | None
    ) -> list[ChannelYields]:
        """The model's yields in these channels and bins. Rows may go on with the ``masked_priors``."""
        size = len(model.nuisance_names)

        def evaluate(bins: Any) -> list[ChannelYields]:
            if nuisances.shape[1] > size:
                found = model.channel_yields(data, nuisances, bins)
            else:
                found = model.sample_yields(data, nuisances, bins=bins, rng=rng)
            return list(map(self._without_hidden_counts, chosen_channels(found, patterns)))

        patterns = [self.channels] if isinstance(self.channels, str) else self.channels
        if self.bins is None:
            return evaluate(None)
        coarse, fine = (model.sample_yields(data, nuisances[:1, :size], bins=number) for number in (1, 100))
        events = {c.name for c, other in zip(coarse, fine, strict=True) if len(c.labels) != len(other.labels)}
        if isinstance(self.bins, Mapping):
            wanted = {c.name: own for key, own in self.bins.items() for c in chosen_channels(coarse, [key])}
        else:
            wanted = {channel.name: self.bins for channel in chosen_channels(coarse, patterns)}
        bins = {name: own for name, own in wanted.items() if name in events}
        records = evaluate(bins or None)
        return [_rebinned(r, wanted[r.name]) if r.name in wanted.keys() - events else r for r in records]

    def _without_hidden_counts(self, record: ChannelYields) -> ChannelYields:
        if (hidden := self.hidden.get(record.name)) is None:
            return record
        # Events may be in other bins by now, but their channel is hidden as a whole.
        hidden = hidden if len(hidden) == len(record.counts) else hidden.all()
        return record._replace(counts=np.where(hidden, np.nan, record.counts))


def hidden_bins(model: Model, patterns: Sequence[str]) -> dict[str, Any]:
    """By channel, the bins that these patterns alone would mask."""
    if not patterns:
        return {}
    alone = model.unmasked().mask(*patterns)
    return {record.name: record.masked for record in alone.sample_yields(None, alone.central_nuisances())}


def has_masked_signal(model: Model) -> bool:
    """Whether the signal lies almost wholly in masked or blinded data. That of a custom part is unknown."""
    if model.as_process() is None and not model.alternatives:
        return False
    return signal_is_masked(model.sample_yields(None, model.central_nuisances()))


def _rebinned(record: ChannelYields, wanted: Any) -> ChannelYields:
    """Bins that have no edges are given these. Otherwise they are joined: at these edges, or into so many."""
    size, name = len(record.labels), record.name or "the data"
    try:
        given = np.array(wanted, float)
    except (TypeError, ValueError):
        given = np.empty((0, 0))
    if given.ndim == 0 and given >= 1 and given % 1 == 0:
        if size % given:
            raise InputError(f"the {size} bins of {name} can't be joined into {given:g}; give a divisor")
        return _joined(record, np.arange(0, size + 1, size // int(given)))
    if given.ndim != 1 or len(given) < 2 or not (given[1:] > given[:-1]).all():
        raise InputError(f"the bins of {name} are {wanted!r:.80}; give a number of bins, or rising edges")
    if record.edges is not None:
        own = np.append(record.edges[:, 0], record.edges[-1, 1])
        same = np.isclose(given[:, None], own, rtol=1e-6, atol=0.0)
        if same.any(axis=1).all():
            return _joined(record, same.argmax(axis=1))
    if len(given) != size + 1:
        choice = (
            "" if record.edges is None else f", or some of its own: {', '.join(f'{e:g}' for e in own):.200}"
        )
        raise InputError(f"{name} has {size} bin{'s' * (size > 1)}; give {size + 1} edges{choice}")
    return _labelled(record, np.column_stack([given[:-1], given[1:]]))


def _joined(record: ChannelYields, cuts: Integers) -> ChannelYields:
    """The sums of the bins from each of these positions up to the next."""

    def sums(values: Any) -> Any:
        return np.add.reduceat(values[..., : cuts[-1]], cuts[:-1], axis=-1)

    masked = sums(record.masked.astype(int))
    if (masked % np.diff(cuts)).any():
        raise InputError(f"in {record.name or 'the data'}, masked bins can't be joined with fitted ones")
    samples = [sample._replace(yields=sums(sample.yields)) for sample in record.samples]
    joined = record._replace(counts=sums(record.counts), masked=masked > 0, samples=samples)
    if record.edges is not None:
        return _labelled(joined, np.column_stack([record.edges[cuts[:-1], 0], record.edges[cuts[1:] - 1, 1]]))
    labels = [
        record.labels[a] if b == a + 1 else f"{record.name} bins {a + 1} to {b}"
        for a, b in itertools.pairwise(cuts)
    ]
    return joined._replace(labels=labels)


def _labelled(record: ChannelYields, edges: Floats) -> ChannelYields:
    return record._replace(edges=edges, labels=[f"{record.name} {a:g} to {b:g}".strip() for a, b in edges])
