"""The widths of bins that are labelled by their ranges, or by one position each."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from refprior.io.cells import plain_text
from refprior.numerics.arrays import Floats

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_RANGE = re.compile(rf"[^\d<>-]*(-?{_NUMBER})\s*(?:-+|to|,|_|<\D+?<=?)\s*(-?{_NUMBER}|inf|∞)\D*")
# A comma may lie within a number or between two, and the second of two dashes may be a sign.
_READINGS = [
    re.compile(rf"(?:{sign})?(?:\d+(?:[{marks}]\d+)?(?:e[-+]?\d+)?|(?<![\w.])\.\d+|∞|(?<![a-z])inf)")
    for marks in (".p,", ".p")
    for sign in (r"(?<![^\W_])(?<!-)-", r"(?<!\d)-")
]
_TWO_NUMBERS = re.compile(r"\d\D+\d")
_MOST_NUMBERS = 8
# A position is a centre, a lower edge or an upper edge.
ROLES = 3


def widths_of_labels(labels: Sequence[str], gaps: bool = True) -> Floats | None:
    """The widths, infinite for open bins; None unless the labels are ranges. Without ``gaps`` they adjoin."""
    texts = [plain_text(label).lower() for label in labels]
    if not any(map(_TWO_NUMBERS.search, texts)):
        return None
    # Readings that find the same numbers are tried once.
    readings = dict.fromkeys(tuple(tuple(reading.findall(text)) for text in texts) for reading in _READINGS)
    found = [_adjoining([list(map(_value, words)) for words in reading]) for reading in readings]
    best = max([*found, _spelled_out(texts)] if gaps else found, key=lambda widths: np.isfinite(widths).sum())
    # Either end may be open, and so may the last bin of each of several spectra.
    return best if np.isfinite(best).sum() >= max(1, min(len(best) - 2, len(best) / 2)) else None


def edges_of_labels(labels: Sequence[str]) -> Floats | None:
    """By [bin, low or high], if the labels are rising ranges that adjoin. The first and last may be open."""
    found = [_RANGE.fullmatch(plain_text(label).lower()) for label in labels]
    if sum(map(bool, found)) < 2 or not all(found[1:-1]):
        return None
    edges = np.array([[_value(match[1]), _value(match[2])] if match else [np.nan] * 2 for match in found])
    for row, side, end, mark in ((0, 0, -np.inf, "[<≤]"), (-1, 1, np.inf, "[>≥+]")):
        if not found[row] and re.search(mark, labels[row]):
            edges[row, side], edges[row, 1 - side] = end, edges[1 if row == 0 else -2, side]
    return edges if np.array_equal(edges[1:, 0], edges[:-1, 1]) and (np.diff(edges) > 0).all() else None


def positions_of_labels(labels: Sequence[str]) -> Floats | None:
    """The one number in which the labels differ, as in ``225 GeV`` and ``300 GeV``."""
    rows = [_READINGS[0].findall(plain_text(label).lower()) for label in labels]
    if len(set(map(len, rows))) != 1:
        return None
    varying = [words for words in zip(*rows, strict=True) if len(set(words)) > 1]
    return np.array(list(map(_value, varying[0]))) if len(varying) == 1 else None


def widths_of_positions(positions: Floats) -> Iterator[tuple[str, Floats]]:
    """What rising numbers may be of their bins, each with the widths that follow.

    Where the numbers fall, another spectrum begins. Whole numbers that lie densely only count the rows,
    or jets.
    """
    runs = np.split(positions, np.flatnonzero(positions[1:] <= positions[:-1]) + 1)
    if not np.all(np.abs(positions) < 1e100) or min(map(len, runs)) < (2 if len(runs) == 1 else 3):
        return
    if all(np.array_equal(run, np.rint(run)) and np.ptp(run) < 2 * len(run) - 2 for run in runs):
        return
    for widths in zip(*map(_widths_around, runs), strict=True):
        yield "centres", np.concatenate(widths)
    yield "lower edges", np.concatenate([np.diff(run, append=np.inf) for run in runs])
    yield "upper edges", np.concatenate([np.diff(run, prepend=-np.inf) for run in runs])


def round_numbers(largest: float) -> Floats:
    """The numbers 1, 2, 2.5 and 5 times a power of ten, falling from ``largest`` to a thousandth of it."""
    numbers = np.outer(10.0 ** (np.floor(np.log10(largest)) - np.arange(4)), [5, 2.5, 2, 1]).ravel()
    return numbers[(numbers <= largest * (1 + 1e-9)) & (numbers >= largest * 0.999e-3)]


def are_multiples(values: Floats, step: float) -> Floats:
    """Which values are whole multiples of the step."""
    return np.asarray(np.abs(values / step - np.rint(values / step)) < 1e-6)


@np.errstate(all="ignore")
def _widths_around(centres: Floats) -> tuple[Floats, Floats, Floats]:
    """The widths of adjoining bins with the roundest edges, with the evenest widths, and with smooth ones.

    Exact centres fix all widths but for one number, since w[i] + w[i + 1] = 2 (c[i + 1] − c[i]). The smooth
    widths, harmonic means of the steps on both sides, are exact for logarithmic bins and bear rounding.
    """
    steps, signs = np.diff(centres), (-1.0) ** np.arange(len(centres))
    offsets = signs * np.append(0, np.cumsum(2 * steps * signs[1:]))
    beyond = steps[[0, -1]] ** 2 / steps[[1, -2]] if len(steps) > 1 else steps[[0, 0]]
    smooth = 2 / (1 / np.append(beyond[0], steps) + 1 / np.append(steps, beyond[1]))

    def widths(first: float) -> Floats:
        return np.asarray(offsets + signs * first)

    least, most = (-offsets[::2]).max(), offsets[1::2].min()
    # Each is the first width for which two neighbours are equally wide; the commonest is taken.
    equal = (steps - offsets[:-1]) * signs[:-1]
    equal, times = np.unique(equal[(least < equal) & (equal < most)], return_counts=True)
    even = float(equal[times.argmax()]) if equal.size else (least + most) / 2
    evenest = widths(even) if least < most else smooth
    for step in round_numbers(2 * steps[0]) if least < most else ():
        edges = np.arange(np.ceil(centres[0] / step), centres[1] / step)[:2000] * step
        firsts = 2 * (edges - centres[0])
        firsts = firsts[(least + 1e-6 * step < firsts) & (firsts < most - 1e-6 * step)]
        if firsts.size and are_multiples(2 * centres, step).all():
            return widths(firsts[np.abs(firsts - even).argmin()]), evenest, smooth
    return evenest, evenest, smooth


def _value(word: str) -> float:
    if word.isdigit():
        return float(word)
    word = re.sub(r"(?<=\d)(?<!\b0),(?=\d{3}$)", "", word)
    return float(re.sub("[p,]", ".", word).replace("∞", "inf"))


def _adjoining(rows: Sequence[Sequence[float]]) -> Floats:
    """Ranges in any notation: two rising numbers, of which one is also an edge of the next or last row."""
    # By the count of a label's numbers and the edges' places among them: a row for each edge that is shared.
    shared: dict[tuple[int, int, int], list[int]] = defaultdict(list)
    for row, own in enumerate(rows):
        for low, high in itertools.combinations(range(len(own) if len(own) <= _MOST_NUMBERS else 0), 2):
            for other in rows[max(row - 1, 0) : row + 2] if own[low] < own[high] else ():
                if len(other) == len(own):
                    meets = other[low] < other[high] and (own[high] == other[low] or own[low] == other[high])
                else:
                    # An open bin has only one edge.
                    meets = len(other) == len(own) - 1 and other[low] in (own[low], own[high])
                    meets = meets and all(
                        other[low] != own[k] for k in range(len(own)) if k not in (low, high)
                    )
                if meets:
                    shared[len(own), low, high].append(row)
    widths = np.full(len(rows), np.inf)
    # A running number may meet an edge by chance, so the places that fit most often have the last word.
    best = {
        key[0]: key for key in sorted(shared, key=lambda key: (len(shared[key]), key[1] - key[2], key[1]))
    }
    for count, low, high in best.values():
        for row in shared[count, low, high]:
            widths[row] = rows[row][high] - rows[row][low]
    return widths


def _spelled_out(texts: Sequence[str]) -> Floats:
    """Ranges such as ``200-250``, which need not adjoin; the first and the last row may be open."""
    found = [_RANGE.fullmatch(text) for text in texts]
    widths = np.array([float(m[2].replace("∞", "inf")) - float(m[1]) if m else np.inf for m in found])
    return widths if all(found[1:-1]) and np.all(widths > 0) else np.full(len(texts), np.inf)
