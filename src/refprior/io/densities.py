"""Whether values are the events in each bin, or densities; and the events that densities stand for."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io.cells import parse_number, plain_text
from refprior.io.ranges import widths_of_labels
from refprior.io.sums import Series, fits_far_better, misfit, rounding
from refprior.numerics.arrays import Floats

PARTS = ("observed", "background", "signal", "covariance")

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_ENERGIES = {"ev": 1.0, "kev": 1e3, "mev": 1e6, "gev": 1e9, "tev": 1e12}
_ENERGY = r"(?<![a-z])[kmgt]?ev(?![a-z])"
_EVENTS = r"(?:events?|evts?|entries|counts?|candidates|yields?)"
_PER = r"(?:/|(?<![a-z])per(?![a-z]))"
_LUMINOSITY = re.compile(rf"(?:(?:in|per|at|for|/) ?)?(?:{_NUMBER} ?)?(?:/ ?[afpn]b|[afpn]b ?-1)(?![a-z])")
_PER_BIN = re.compile(rf"{_PER} ?(?:bin|(?:signal )?region|sr|category|channel)(?![a-z]| ?-?(?:width|size))")
_COUNTS = re.compile(rf"(?:(?:number|no\.?|n|#|of|expected|observed|{_EVENTS}|1|-) ?)*")
_STATED_WIDTH = re.compile(rf"{_PER} ?({_NUMBER})? ?([a-z]*)")
_PER_WIDTH = re.compile(
    rf"(?<!\d)(?<!\d ){_PER} ?(?:{_NUMBER} ?)?{_ENERGY}|{_ENERGY} ?-1|"
    rf"(?:{_PER}|divided by|normali[sz]ed (?:by|to)|scaled by) ?"
    r"(?:the |its |their )?(?:bin[ -]?)?(?:width|size)"
)
_NO_COUNTS = re.compile(
    rf"{_EVENTS}\.? ?{_PER}|(?<![a-z])d ?(?:n|σ|sigma) ?(?:/|d)|densit|differential|"
    r"(?<![a-z\d])(?<!\d )[afpn]b(?![a-z])"
)
_STRAY_UNIT = re.compile(rf"(?<!\d)(?<!\d ){_ENERGY}|(?<![a-z])per(?![a-z])")
# Two standard deviations, in χ²: a signal that fits this much worse than a density doesn't explain an excess.
_SIGNAL_MARGIN = 4


class Bins(NamedTuple):
    """The bins' widths, infinite for open ones, and the unit that those are in."""

    widths: Floats
    unit: str = ""


def unit_widths(given: Any) -> dict[str, float | None]:
    """The option ``events_per`` by part: the width that its values are per, or None for the bin."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        texts = given if isinstance(given, list | tuple) else [] if given is None else [given]
        pairs = [(text.rpartition("=")[0].strip(), text.rpartition("=")[2]) for text in map(str, texts)]
    widths: dict[str, float | None] = {}
    for part, text in pairs:
        width = None if str(text).strip() == "bin" else parse_number(text, "--events-per")
        if part not in ("", *PARTS) or part in widths or (width is not None and width <= 0):
            raise InputError(
                f"--events-per {f'{part}=' if part else ''}{text}: give 'bin' or a positive width, once for "
                f"all values or once for each of {', '.join(PARTS)}"
            )
        widths[part] = width
    return (dict.fromkeys(PARTS[:-1], widths.pop("")) if "" in widths else {}) | widths


def bins_of_labels(labels: Sequence[str] | None) -> Bins | None:
    """The bins that are labelled as ranges, such as ``200-250``; some may be open."""
    widths = widths_of_labels(labels or ())
    return None if widths is None else Bins(widths)


def bins_of_edges(columns: Mapping[str, Floats]) -> tuple[Bins | None, list[str]]:
    """The bins whose edges or widths are among the columns, and the names of those columns."""
    rising = {name: v for name, v in columns.items() if len(v) > 1 and np.all(v[1:] > v[:-1])}
    for (first, low), (second, high) in itertools.permutations(rising.items(), 2):
        if np.array_equal(low[1:], high[:-1]):
            return Bins(high - low), [first, second]
    for name, values in columns.items():
        if "width" in name.lower() and np.all(values[np.isfinite(values)] > 0):
            return Bins(np.abs(values)), [name]
    return None, []


def factors(source: str, bins: Bins | None, width: float | None) -> Floats | float:
    """What turns values per ``width`` into the events in each bin."""
    if width is None:
        return 1.0
    if bins is None or not np.isfinite(bins.widths).all():
        raise InputError(
            f"{source}: --events-per {width:g} needs both edges of every bin; give them, or give the events "
            "in each bin"
        )
    return bins.widths / width


def counts_of(source: str, densities: Floats, scale: Floats | float) -> Floats:
    """The whole counts that observed densities were rounded from."""
    counts = densities * scale
    for row in np.flatnonzero(np.abs(counts - np.rint(counts)) > rounding(densities) * scale).tolist():
        raise InputError(
            f"{source}: with --events-per, bin {row + 1} has {counts[row]:g} observed events, which is no "
            "whole number; check the width"
        )
    return np.rint(counts)


def unit_doubt(units: str, name: str, bins: Bins | None, is_signal: bool, caption: str = "") -> str:
    """Why a variable's words keep it from being taken as counts; empty if they don't.

    Units must be understood to pass. A name or a caption holds other things too, and passes unless it
    speaks of a density. A signal's name may hold a mass's unit.
    """
    unit, own, described = map(_plain, (units, name, caption))
    if not _COUNTS.fullmatch(unit) and not _is_own_width(unit, bins):
        return f"is in {units}, which may mean a density or a cross section"
    for said in (_PER_WIDTH.search(own), _NO_COUNTS.search(own), not is_signal and _STRAY_UNIT.search(own)):
        if said and not _is_own_width(own[said.start() :], bins):
            return "is named as a density or a cross section"
    if (said := _PER_WIDTH.search(described)) and not _is_own_width(described[said.start() :], bins):
        return f"may be a density, since its table's description says {said[0]!r}"
    return ""


def number_doubts(
    observed: Series, background: Series, signal: Floats | None, bins: Bins | None
) -> Iterator[str]:
    """Why the numbers suggest that the counts or the background are densities."""
    if bins is None or not (closed := np.isfinite(bins.widths)).any():
        return
    # Nothing says what an open bin was divided by, so only the closed ones are compared.
    counts, widths = observed.values[closed], bins.widths[closed]
    values, errors = background.values[closed], background.errors[closed]
    scales = {unit: widths / unit for unit in [*np.unique(widths)[:10].tolist(), 1.0, 10.0, 100.0]}
    for unit, scale in scales.items() if not is_whole(counts) else ():
        if is_whole(counts * scale, observed.slack[closed] * scale):
            yield f"the observed values are whole only if they are events per {unit:g} of bin width"
    alone = misfit(counts, values, errors)
    with_signal = misfit(counts, values + _best_signal(observed.values, background, signal)[closed], errors)
    for unit, scale in scales.items():
        for part, other in (
            ("background", misfit(counts, values * scale, errors * scale)),
            ("observed values", misfit(counts * scale, values, errors)),
        ):
            if fits_far_better(other, alone, len(counts)) and with_signal - other > _SIGNAL_MARGIN:
                yield f"the data and the background agree only with the {part} per {unit:g} of bin width"


def count_doubts(observed: Series) -> Iterator[str]:
    """Why published data are no counts: they are not whole, or their errors are not Poisson's."""
    if not is_whole(observed.values):
        yield f"{observed.name} is not whole in every bin, so it may be a density"
    counts, errors, slack = observed.values, observed.errors, rounding(observed.errors)
    # The limits leave room for the usual asymmetric intervals of small counts.
    odd = ((errors + slack) ** 2 < 0.6 * counts) | ((errors - slack) ** 2 > 2 * counts + 4)
    for row in np.flatnonzero(odd & (errors > 0)).tolist():
        yield f"{observed.name} has {counts[row]:g} ± {errors[row]:.3g}, which is not the error of a count"


def conversion_notes(widths: Mapping[str, float | None]) -> list[str]:
    """What was multiplied by the bins' widths."""
    given = [f"{part} per {width:g}" for part, width in widths.items() if width]
    return [f"Densities are multiplied by the bins' widths: {', '.join(given)}."] if given else []


def refusal(source: str, doubt: str) -> InputError:
    """The error for values that may be densities."""
    return InputError(
        f"{source}: {doubt}. The likelihood needs the events in each bin. Give --events-per bin if these are "
        "they, --events-per WIDTH if they are events per that width, or --events-per background=WIDTH and "
        "the like if only some are (in Python, events_per=)"
    )


def is_whole(values: Floats, slack: Floats | float = 1e-6) -> bool:
    """Whether all values are whole numbers."""
    return bool(np.all(np.abs(values - np.rint(values)) <= slack))


@np.errstate(all="ignore")
def _best_signal(counts: Floats, background: Series, signal: Floats | None) -> Floats:
    """The signal at its best strength. If the values are counts, the open bins have a say in that."""
    shape = np.ones(len(counts)) if signal is None else signal
    weights = shape / (counts + background.errors**2 + 1)
    strength = float(np.nan_to_num(weights @ (counts - background.values) / (weights @ shape)))
    return max(strength, 0) * shape


def _plain(text: str) -> str:
    """In lower case, without markup, luminosities and "per bin"."""
    text = plain_text(text).lower().replace("⁻¹", "-1")
    text = re.sub(r"\\[dt]?frac\s*\{([^{}]*)\}", r"\1/", text)
    text = re.sub(r"\\(?:math|text)[a-z]*|\\rm|\\[,;! ]|[\\$^*{}()\[\]~_]", " ", text)
    return " ".join(_PER_BIN.sub("", _LUMINOSITY.sub("", " ".join(text.split()))).split())


def _is_own_width(text: str, bins: Bins | None) -> bool:
    """Whether the text says "events per" the width that every closed bin has."""
    stated = _STATED_WIDTH.search(text)
    if bins is None or stated is None or not _COUNTS.fullmatch(text[: stated.start()]):
        return False
    if re.search(rf"{_PER}(?! ?c)|-1", text[stated.end() :].partition(". ")[0]):
        return False
    unit, own = stated[2], _plain(bins.unit).partition("/")[0].strip()
    if not stated[1] and unit not in (*_ENERGIES, own or None):
        return False
    width = float(stated[1] or 1)
    if unit in _ENERGIES and own in _ENERGIES:
        width *= _ENERGIES[unit] / _ENERGIES[own]
    closed = bins.widths[np.isfinite(bins.widths)]
    return bool(closed.size) and np.allclose(closed, width, rtol=1e-3, atol=0)
