"""Cards as the description of one model."""

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from refprior.errors import InputError
from refprior.io.datacard.card import Card, Row
from refprior.io.datacard.parameters import Parameters
from refprior.io.datacard.samples import SampleBuilder
from refprior.io.datacard.shapes import ShapeFiles
from refprior.io.datacard.statistics import Template, with_statistics
from refprior.models.names import sharing_notes
from refprior.models.priors import Fixed
from refprior.models.template.modifiers import parameters_in
from refprior.models.template.spec import Channel, Spec
from refprior.numerics.arrays import Floats

_MOST_NAMES_SHOWN = 5


def build(deck: Sequence[Card], mass: float | None, files: ShapeFiles) -> tuple[Spec, Floats | None]:
    """The model of all the cards, and their counts if they give them."""
    blind = [card for card in deck if card.observations is None]
    if blind and len(blind) < len(deck):
        raise InputError(f"{blind[0].path}: the card has no 'observation' line, but others do; add one")
    parameters = Parameters(deck, mass)
    uses = Counter(name for card in deck for name in card.channels)
    channels, counts = [], []
    statistical: list[str] = []
    for number, card in enumerate(deck, start=1):
        for index, (name, templates) in enumerate(_templates(card, parameters, files).items()):
            bins = _common_size(card, name, templates)
            if card.observations:
                counts.append(_counts(card, index, bins, files))
            # As combineCards.py does, where names would clash.
            label = name if uses[name] == 1 else f"ch{number}_{name}"
            samples = [template.sample for template in templates]
            if (rule := card.statistics.get(name)) and rule.threshold >= 0:
                samples, priors = with_statistics(label, templates, rule)
                if not priors:
                    card.notes.append(
                        f"{rule.place}: the backgrounds of bin {name} have no errors for autoMCStats."
                    )
                parameters.priors |= priors
                statistical += priors
            edges = files.edges(card, name, templates[0].sample.name)
            channels.append(Channel(label, samples, clip=name in card.statistics, edges=edges))
    ends = list(itertools.accumulate((len(card.channels) for card in deck), initial=0))
    by_card = [parameters_in(channels[first:last]) for first, last in itertools.pairwise(ends)]
    used = set().union(*by_card)
    priors = {name: prior for name, prior in parameters.priors.items() if name in used}
    groups = {name: [n for n in names if n in used] for name, names in _groups(deck, parameters).items()}
    groups |= {"autoMCStats": statistical} if statistical else {}
    notes = [*(note for card in deck for note in card.notes), *parameters.notes]
    if idle := [name for name in parameters.declared if name not in used]:
        notes.append(f"Left out because they affect no yield: {_some(idle)}.")
    if floored := [name for card in deck for name in card.floored]:
        notes.append(f"Negative bins are floored at zero, as in Combine, for {_some(floored)}.")
    notes += files.root_files.notes()
    notes += sharing_notes(
        [[n for n in priors if n in own and not isinstance(priors[n], Fixed)] for own in by_card]
    )
    return Spec(channels, priors, groups, notes), None if blind else np.concatenate(counts)


def _some(names: Sequence[str]) -> str:
    hidden = len(names) - _MOST_NAMES_SHOWN
    return ", ".join(names[:_MOST_NAMES_SHOWN]) + f" and {hidden} more" * (hidden > 0)


def _templates(card: Card, parameters: Parameters, files: ShapeFiles) -> dict[str, list[Template]]:
    rows: list[list[Row]] = [[] for _ in card.columns]
    uses = Counter(row.name for row in card.rows)
    for row in card.rows:
        for index in row.entries:
            if uses[row.name] > 1 and any(other.name == row.name for other in rows[index]):
                card.notes.append(f"{row.place}: {row.name} affects {card.columns[index]} twice; both apply.")
            rows[index].append(row)
    for formula in card.formulas:
        parameters.term(formula.name, formula.place)
    templates: dict[str, list[Template]] = {name: [] for name in card.channels}
    for index, column in enumerate(card.columns):
        # An empty sideband gives a rate of 0, but not a yield of 0.
        if column.rate != 0 or any(row.kind == "gmN" for row in rows[index]):
            templates[column.channel].append(SampleBuilder(card, index, parameters, files).build(rows[index]))
    return templates


def _common_size(card: Card, channel: str, templates: Sequence[Template]) -> int:
    if not templates:
        raise card.rate_place.error(f"every rate in bin {channel} is 0; give it a yield, or leave it out")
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
    if counts.min() < 0:
        raise place.error(
            f"bin {channel} has {counts.min():g} observed events; give counts that are not negative"
        )
    if stated != -1 and abs(counts.sum() - stated) > (0.005 * stated if stated else 0.01):
        raise place.error(
            f"bin {channel} has the observation {stated:g} but its histogram holds {counts.sum():g}; "
            "correct it, or write -1"
        )
    return counts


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
