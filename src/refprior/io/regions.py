"""Signal regions that are analysed one by one, for a signal of unknown size."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io.loading import LoadOptions, read, read_tables
from refprior.io.sources import identify
from refprior.io.tables import Table
from refprior.models.counting import CountingModel
from refprior.models.gamma import Gamma
from refprior.models.names import listed
from refprior.models.protocol import Model


class Region(NamedTuple):
    """One region.

    Attributes
    ----------
    values
        Its ``observed`` count and, if the input states them, its ``background`` and ``background_sd``.
    model
        Given the signal's relative error, the model whose strength is the number of signal events.
    counts
        That model's data. The region's own count is the last.
    """

    name: str
    values: dict[str, float]
    model: Callable[[float], Model]
    counts: Any


def read_regions(
    sources: Sequence[Any], options: LoadOptions, patterns: Sequence[str]
) -> tuple[list[Region], list[str]]:
    """The rows of tables, or the signal regions of workspaces and datacards; and what was assumed."""
    if any(identify(source).kind != "table" for source in sources):
        return _of_templates(sources, options, patterns)
    if patterns:
        raise InputError("--region chooses among the channels of a workspace or a datacard; leave it out")
    tables = read_tables(sources, options, "the model-independent table")
    notes = [note for table in tables for note in table.notes if not note.startswith("No signal yield")]
    if any(table.signal is not None for table in tables):
        notes.append("The signal yields given are not used: these limits are on events, not on a strength.")
    return [region for table in tables for region in _rows(table, len(tables) > 1)], notes


def _rows(table: Table, several: bool) -> list[Region]:
    if table.observed is None:
        raise InputError(f"{table.source}: no column is named observed; add the counts")
    suffix, regions = f" ({Path(table.source).name})" * several, []
    for index, count in enumerate(table.observed.tolist()):
        parts = table.row(index).backgrounds
        mean = sum(part.mean.item() for part in parts.values())
        sd = math.hypot(*(part.sd.item() for part in parts.values()))
        values = {"observed": count, "background": mean, "background_sd": sd}
        regions.append(Region(table.label(index) + suffix, values, partial(_counting, parts), count))
    return regions


def _counting(backgrounds: Any, signal_sd: float) -> Model:
    return CountingModel(Gamma(1.0, signal_sd), backgrounds)


def _of_templates(
    sources: Sequence[Any], options: LoadOptions, patterns: Sequence[str]
) -> tuple[list[Region], list[str]]:
    from refprior.models.interests import InterestModel
    from refprior.models.template.masks import masked_bins
    from refprior.models.template.model import TemplateModel
    from refprior.models.template.regions import region_counts, region_model, signal_regions

    model, observed, notes = read(sources, options)
    if isinstance(model, InterestModel):
        raise InputError(
            "the model-independent table is for one plain strength; leave out the options on parameters of "
            "interest, or publish several with refprior joint --hepdata"
        )
    if not isinstance(model, TemplateModel):
        raise InputError(
            "the model-independent table needs regions with counts, and an unbinned model has none; give a "
            "table, a workspace or a datacard"
        )
    if observed is None:
        raise InputError("the model-independent table needs the observed counts; add them")
    masked = np.concatenate([masked_bins(channel) for channel in model.whole_spec.channels])
    controls = [channel.name for channel in model.spec.channels if channel.control]
    if len(controls) == len(model.channel_names):
        raise InputError("every channel is a control channel, so there is no signal region; name fewer")
    counts, regions = model.whole_data(observed)[~masked], []
    for name, bins in signal_regions(model, patterns).items():
        own = region_counts(model, counts, bins)
        regions.append(
            Region(name, {"observed": float(own[-1])}, partial(region_model, model, name, bins), own)
        )
    if not controls:
        # A free normalisation would fail every region alike, so that is said once.
        regions[0].model(0.0)
    fit = (
        f"It is fitted with the control channels {listed(controls, 12)}, which have no signal, and its "
        "background is what they predict."
        if controls
        else "No control channel is named, so its background is the prior's prediction."
    )
    said = [f"Each region is one count, analysed without the other regions. {fit}", *notes]
    said += [note for note in model.notes if not note.endswith("is background only.")]
    said += ["The model's own signal is not used: these limits are on events."] * model.has_signal
    return regions, said
