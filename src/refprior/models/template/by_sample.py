"""Each sample's own yields, from the kernels that give the totals.

A second model is compiled, in which every sample is a channel. Only pooled errors tie samples together.
A bin's pooled shift is shared among its samples in proportion to their variances, which is its
conditional mean if each sample's error is an independent normal.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from refprior.models.template.spec import Channel, LogNormal, PooledError, Sample, Scale
from refprior.models.yields import SampleYields
from refprior.numerics.arrays import Floats


def taken_apart(channels: Sequence[Channel]) -> list[Channel]:
    """For each sample a channel of its yields, then one for the scaled size of each of its pooled errors."""
    pieces = (piece for channel in channels for sample in channel.samples for piece in _pieces(sample))
    return [Channel(str(number), [piece]) for number, piece in enumerate(pieces)]


def put_together(channel: Channel, pieces: Iterator[Floats], values: dict[str, Floats]) -> list[SampleYields]:
    """The samples of a channel, from the next yields of `taken_apart` and the parameters' values by draw."""
    samples, shares = [], []
    variances: dict[tuple[str, int], Floats] = {}
    for sample in channel.samples:
        samples.append(SampleYields(sample.name, sample.signal, next(pieces)))
        for pooled in _pooled(sample):
            squares = next(pieces) ** 2
            for index, name in enumerate(pooled.parameters):
                if name is not None:
                    variances[name, index] = variances.get((name, index), 0.0) + squares[:, index]
                    shares.append((samples[-1].yields, name, index, squares[:, index]))
    for yields, name, index, own in shares:
        yields[:, index] += values[name] * own / np.maximum(np.sqrt(variances[name, index]), 1e-300)
    return samples


def _pooled(sample: Sample) -> list[PooledError]:
    return [modifier for modifier in sample.modifiers if isinstance(modifier, PooledError)]


def _pieces(sample: Sample) -> Iterator[Sample]:
    own = [modifier for modifier in sample.modifiers if not isinstance(modifier, PooledError)]
    yield replace(sample, modifiers=own, signal=False)
    for pooled in _pooled(sample):
        yield Sample(sample.name, pooled.errors, [m for m in own if isinstance(m, Scale | LogNormal)])
