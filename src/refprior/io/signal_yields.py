"""The signal of a workspace or datacard, from a table of yields in place of a patch."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.io.signal_tables import Row, SignalYields, read_signals
from refprior.models.gamma import Gamma
from refprior.models.names import alternatives, listed
from refprior.models.template.model import TemplateModel
from refprior.models.template.signals import with_signal


def with_signal_yields(
    model: Any, given: Any, uses: Mapping[str, str] | None = None, ignored: Sequence[str] = ()
) -> TemplateModel:
    """The model with the signal in a table, or with one that `read_signals` has found there."""
    if not isinstance(model, TemplateModel):
        raise InputError("--signal-yields gives the signal of a workspace or a datacard; give one of those")
    signals = [given] if isinstance(given, SignalYields) else read_signals(given, uses, ignored)
    if len(signals) > 1:
        raise InputError(
            f"the table of signal yields holds {len(signals)} signals "
            f"({listed([signal.name for signal in signals], 4)}); run refprior scan on it, "
            "keep the rows of one, or choose a column with --column signal=NAME"
        )
    (signal,) = signals
    means, sds = np.zeros((2, model.bins))
    positions = _positions(model, signal.rows)
    means[positions], sds[positions] = signal.yields.mean, signal.yields.sd
    if not means.any():
        raise InputError(f"{signal.rows[0].place}: the signal is 0 in every bin; give its expected yield")
    return with_signal(model, Gamma(means, sds), notes=signal.notes)


def _positions(model: TemplateModel, rows: Sequence[Row]) -> list[int]:
    """Each row's bin among all of the model's."""
    channels = dict(zip(model.channel_names, model.channel_slices, strict=True))
    by_name = {model.bin_name(index): index for index in range(model.bins)}
    found: dict[int, int] = {}
    unnumbered: dict[str, list[int]] = defaultdict(list)
    numbered: dict[int, int] = {}
    for index, row in enumerate(rows):
        if row.channel in channels:
            if row.bin:
                numbered[index] = bin_number(row)
            else:
                unnumbered[row.channel].append(index)
        elif row.channel in by_name and not row.bin:
            found[index] = by_name[row.channel]
        else:
            raise InputError(
                f"{row.place}: the model has no channel {row.channel!r}; "
                f"{alternatives(row.channel, model.channel_names)}"
            )
    for name, members in unnumbered.items():
        bins = range(model.bins)[channels[name]]
        if len(members) != len(bins):
            raise InputError(
                f"{rows[members[-1]].place}: {name} has {len(bins)} bin{'s' * (len(bins) > 1)} but "
                f"{len(members)} yield{'s' * (len(members) > 1)}; give one for each bin in order, or number "
                "them in a column named bin"
            )
        found |= zip(members, bins, strict=True)
    first = first_number([(rows[i], number, channels[rows[i].channel]) for i, number in numbered.items()])
    found |= {i: channels[rows[i].channel].start + number - first for i, number in numbered.items()}
    seen: dict[int, int] = {}
    for index in range(len(rows)):
        if (other := seen.setdefault(found[index], index)) != index:
            raise InputError(
                f"{rows[index].place}: {model.bin_name(found[index])} already has a yield, from "
                f"{rows[other].place}; keep one. Several signals must all have the same rows"
            )
    return [found[index] for index in range(len(rows))]


def bin_number(row: Row) -> int:
    """The number that a row gives its bin."""
    digits = row.bin.casefold().removeprefix("bin").strip(" _")
    whole, _, decimals = digits.replace(",", ".").partition(".")
    if not (whole.isdecimal() and len(whole) < 10) or decimals.strip("0"):
        raise InputError(f"{row.place}: the bin is {row.bin!r:.60}; give its number in the channel, from 1")
    return int(whole)


def first_number(numbered: Sequence[tuple[Row, int, slice]], content: str = "yield") -> int:
    """ROOT numbers bins from 1, and pyhf from 0. A guess would move the whole signal by a bin."""
    first = 0 if any(number == 0 for _, number, _ in numbered) else 1
    for row, number, bins in numbered:
        if number - first >= (size := bins.stop - bins.start):
            raise InputError(
                f"{row.place}: {row.channel} has no bin {number}; its bins are {first} to {size + first - 1}"
                + ", since the table has a bin 0" * (first == 0)
            )
    if first and numbered and all(number < bins.stop - bins.start for _, number, bins in numbered):
        row, _, bins = numbered[0]
        raise InputError(
            f"{row.place}: the bins could be numbered from 0 or from 1; show which by adding a row with the "
            f"{content} 0, for bin 0 of {row.channel} or for its bin {bins.stop - bins.start}"
        )
    return first
