"""The numbers, entries and ranges on a card's lines."""

import math

from refprior.io.cells import parse_number, plain_text
from refprior.io.datacard.card import LINEAR, LOGARITHMIC, Entry, Place

_LARGEST_ENTRY = 1e30


def number(word: str, place: Place) -> float:
    """A finite number."""
    try:
        if math.isfinite(value := float(word)):
            return value
    except ValueError:
        pass
    if "±" in word or "%" in word:
        raise place.error(f"{word!r} has a ± or a %; write plain numbers, with 1.05 for an lnN error of 5%")
    if "," in word:
        raise place.error(
            f"{word!r} has a comma; write numbers with a decimal point, and part them by spaces"
        )
    return parse_number(word, str(place))


def whole_number(word: str, place: Place) -> int:
    """An integer, which may be written as 4.0."""
    value = number(word, place)
    if not value.is_integer():
        raise place.error(f"{word} is not a whole number; give one")
    return int(value)


def entry(word: str, kind: str, place: Place) -> Entry:
    """One cell of a nuisance's row. Dashes are zero, which means no effect."""
    if not word.strip("-−–—‒‐"):
        return 0.0
    if "/" not in word:
        value = _moderate(word, place)
        if value < 0 and kind not in LINEAR:
            raise place.error(f"the {kind} entry {word} is negative; give a positive one, or - for no effect")
        return value
    if kind not in LOGARITHMIC and not kind.endswith("?"):
        raise place.error(f"the entry {word} is asymmetric, which {kind} does not allow; give one number")
    down, up = (_moderate(half, place) for half in word.split("/", 1))
    if down <= 0 or up <= 0:
        raise place.error(f"the factors of {word} must be positive; write down/up, such as 0.9/1.2")
    return down, up


def _moderate(word: str, place: Place) -> float:
    value = number(word, place)
    if value and not 1 / _LARGEST_ENTRY < abs(value) < _LARGEST_ENTRY:
        raise place.error(f"the entry {word} is too extreme to compute with; check it")
    return value


def bounds(words: list[str], place: Place) -> tuple[float, float] | None:
    """A range written [low,high], or None if there are no words."""
    if not words:
        return None
    text = plain_text("".join(words))
    ends = text[1:-1].split(",")
    if text[0] + text[-1] != "[]" or len(ends) != 2:
        raise place.error(f"{' '.join(words)!r} is not a range; write [low,high], and put comments after #")
    low, high = (float(end) if end.lstrip("+-").lower() == "inf" else number(end, place) for end in ends)
    if low > high:
        raise place.error(f"the range {text} is empty; write the lower end first")
    return low, high


def expect(words: list[str], fewest: int, most: float, form: str, place: Place) -> None:
    """Refuse a line with too few or too many words."""
    if not fewest <= len(words) <= most:
        fault = "too few words" if len(words) < fewest else "too many words (put comments after #)"
        raise place.error(f"the line has {fault}; write '{form}'")
