"""The widths of bins that are labelled by their ranges."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence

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


def widths_of_labels(labels: Sequence[str]) -> Floats | None:
    """The widths, infinite for open bins; None unless the labels are ranges."""
    texts = [plain_text(label).lower() for label in labels]
    if not any(map(_TWO_NUMBERS.search, texts)):
        return None
    # Readings that find the same numbers are tried once.
    readings = dict.fromkeys(tuple(tuple(reading.findall(text)) for text in texts) for reading in _READINGS)
    found = [_adjoining([list(map(_value, words)) for words in reading]) for reading in readings]
    best = max([*found, _spelled_out(texts)], key=lambda widths: np.isfinite(widths).sum())
    # Either end may be open, and so may the last bin of each of several spectra.
    return best if np.isfinite(best).sum() >= max(1, min(len(best) - 2, len(best) / 2)) else None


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
