"""Cards as the description of one model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from refprior.errors import InputError
from refprior.io.datacard.card import Card, Row
from refprior.io.datacard.parameters import Parameters
from refprior.io.datacard.samples import SampleBuilder
from refprior.io.datacard.shapes import ShapeFiles
from refprior.io.datacard.statistics import Template, with_statistics
from refprior.models.names import sharing_notes
from refprior.models.priors import Fixed, NuisancePrior
from refprior.models.template.modifiers import parameters_in
from refprior.models.template.spec import Channel, Spec
from refprior.numerics.arrays import Floats

Counted: TypeAlias = tuple[Channel, Floats | None]

_MOST_NAMES_SHOWN = 5


class OtherChannels(Protocol):
    """Builds the channels that have more than histograms."""

    @property
    def categories(self) -> Sequence[Any]:
        """The channels of events so far, each with the ``names`` of its parameters."""

    def covers(self, card: Card, channel: str) -> bool:
        """Whether a channel is one of those."""

    def add(self, card: Card, index: int, label: str, rows: Mapping[int, Sequence[Row]]) -> Counted | None:
        """The channel, unless it is one of events, which joins the `categories`."""

    def priors(self, channels: Sequence[Channel]) -> dict[str, NuisancePrior]:
        """Those of all the parameters that are used."""


def build(
    deck: Sequence[Card], parameters: Parameters, files: ShapeFiles, others: OtherChannels | None = None
) -> tuple[Spec, Floats | None]:
    """The model of all the cards, and their counts if they give them."""
    blind = [card for card in deck if card.observations is None]
    if blind and len(blind) < len(deck):
        raise InputError(f"{blind[0].path}: the card has no 'observation' line, but others do; add one")
    uses, groups = Counter(name for card in deck for name in card.channels), _groups(deck, parameters)
    counted: list[Counted] = []
    statistical: list[str] = []
    by_card: list[set[str]] = []
    for number, card in enumerate(deck, start=1):
        by_card.append(set())
        for index, (name, rows) in enumerate(_rows(card, parameters).items()):
            # As combineCards.py does, where names would clash.
            label = name if uses[name] == 1 else f"ch{number}_{name}"
            if not (others and others.covers(card, name)):
                counted.append(_channel(card, index, label, rows, parameters, files, statistical))
            elif found := others.add(card, index, label, rows):
                counted.append(found)
            else:
                by_card[-1].update(others.categories[-1].names)
                continue
            by_card[-1] |= parameters_in([counted[-1][0]])
    channels, used = [channel for channel, _ in counted], set().union(*by_card)
    priors = {name: prior for name, prior in parameters.priors.items() if name in used}
    priors |= others.priors(channels) if others else {}
    members = {name: [n for n in names if n in used] for name, names in groups.items()}
    members |= {"autoMCStats": statistical} if statistical else {}
    notes = [*(note for card in deck for note in card.notes), *parameters.notes]
    if idle := [name for name in parameters.declared if name not in used]:
        notes.append(f"Left out because they affect no yield: {_some(idle)}.")
    if floored := list(dict.fromkeys(name for card in deck for name in card.floored)):
        notes.append(f"Negative bins are floored at zero, as in Combine, for {_some(floored)}.")
    notes += files.root_files.notes()
    notes += sharing_notes(
        [[n for n in priors if n in own and not isinstance(priors[n], Fixed)] for own in by_card]
    )
    counts = None if blind else np.concatenate([[], *(own for _, own in counted if own is not None)])
    return Spec(channels, priors, members, list(dict.fromkeys(notes))), counts


def _channel(
    card: Card,
    index: int,
    label: str,
    rows: Mapping[int, Sequence[Row]],
    parameters: Parameters,
    files: ShapeFiles,
    statistical: list[str],
) -> Counted:
    """A channel of histograms. The names of its autoMCStats parameters are added to ``statistical``."""
    name = card.channels[index]
    templates = [SampleBuilder(card, column, parameters, files).build(own) for column, own in rows.items()]
    bins = _common_size(card, name, templates)
    counts = _counts(card, index, bins, files) if card.observations else None
    samples = [template.sample for template in templates]
    if (rule := card.statistics.get(name)) and rule.threshold >= 0:
        samples, priors = with_statistics(label, templates, rule)
        if not priors:
            card.notes.append(f"{rule.place}: the backgrounds of bin {name} have no errors for autoMCStats.")
        parameters.priors |= priors
        statistical += priors
    edges = files.edges(card, name, templates[0].sample.name)
    return Channel(label, samples, clip=name in card.statistics, edges=edges), counts


def _some(names: Sequence[str]) -> str:
    hidden = len(names) - _MOST_NAMES_SHOWN
    return ", ".join(names[:_MOST_NAMES_SHOWN]) + f" and {hidden} more" * (hidden > 0)


def _rows(card: Card, parameters: Parameters) -> dict[str, dict[int, list[Row]]]:
    """By channel and column, the rows that affect each process that has a yield."""
    rows: list[list[Row]] = [[] for _ in card.columns]
    uses = Counter(row.name for row in card.rows)
    for row in card.rows:
        for index in row.entries:
            if uses[row.name] > 1 and any(other.name == row.name for other in rows[index]):
                card.notes.append(f"{row.place}: {row.name} affects {card.columns[index]} twice; both apply.")
            rows[index].append(row)
    for formula in card.formulas:
        parameters.term(formula.name, formula.place)
    found: dict[str, dict[int, list[Row]]] = {name: {} for name in card.channels}
    for index, column in enumerate(card.columns):
        # An empty sideband gives a rate of 0, but not a yield of 0.
        if column.rate != 0 or any(row.kind == "gmN" for row in rows[index]):
            found[column.channel][index] = rows[index]
    for channel in (name for name, columns in found.items() if not columns):
        raise card.rate_place.error(f"every rate in bin {channel} is 0; give it a yield, or leave it out")
    return found


def _common_size(card: Card, channel: str, templates: Sequence[Template]) -> int:
    first = templates[0]
    for other in templates:
        if other.errors.size != first.errors.size:
            raise card.rate_place.error(
                f"in bin {channel}, {first.sample.name} has {first.errors.size} bins but "
                f"{other.sample.name} has "
                f"{other.errors.size}; give every process the same binning"
            )
    return first.errors.size


def _counts(card: Card, index: int, bins: int, files: ShapeFiles) -> Floats:
    assert card.observations
    place, channel, stated = card.observations[0], card.channels[index], card.observations[1][index]
    histogram = files.nominal(card, channel, "data_obs")
    counts = np.array([stated]) if histogram is None else histogram.values
    if counts.size != bins:
        raise place.error(
            f"the data of bin {channel} have {counts.size} bins but its processes {bins}; rebin them"
        )
    check_observation(card, index, counts)
    return counts


def check_observation(card: Card, index: int, counts: Floats) -> None:
    """Raise unless a channel's counts, or the weights of its events, agree with the card."""
    assert card.observations
    place, channel, stated = card.observations[0], card.channels[index], card.observations[1][index]
    if counts.min(initial=0) < 0:
        raise place.error(
            f"bin {channel} has {counts.min():g} observed events; give counts that are not negative"
        )
    if stated != -1 and abs(counts.sum() - stated) > (0.005 * stated if stated else 0.01):
        raise place.error(
            f"bin {channel} has the observation {stated:g} but its data hold {counts.sum():g}; "
            "correct it, or write -1"
        )


def _groups(deck: Sequence[Card], parameters: Parameters) -> dict[str, dict[str, None]]:
    groups: dict[str, dict[str, None]] = {}
    for card in deck:
        for group, members in card.groups.items():
            for name, place in members.items():
                if name not in parameters.declared:
                    raise place.error(
                        f"the group {group} lists {name}, which no line declares; check the spelling"
                    )
            groups.setdefault(group, {}).update(dict.fromkeys(members))
    return groups
