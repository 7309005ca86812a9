"""Whether values are the events in each bin, or densities; and the events that densities stand for."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io.agreement import deviance
from refprior.io.cells import parse_number, plain_text
from refprior.io.ranges import (
    ROLES,
    are_multiples,
    positions_of_labels,
    round_numbers,
    widths_of_labels,
    widths_of_positions,
)
from refprior.io.sums import CLEAR_GAIN, Series, is_acceptable, rounding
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
# Two standard deviations, in χ²: the lead that decides between a signal and a density.
_SIGNAL_MARGIN = 4
# A density that leaves this share of the χ² is suspected even if its fit is poor, as backgrounds' often are.
_LEFT_OVER = 0.1


class Bins(NamedTuple):
    """The bins' widths, infinite for open ones, and the unit that those are in.

    Attributes
    ----------
    spectrum
        Whether the bins are known to adjoin, or three or more rising positions suggest it.
    premise
        What was assumed to get the widths, if the input does not state them.
    """

    widths: Floats
    unit: str = ""
    spectrum: bool = True
    premise: str = ""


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
    if widths is None:
        return None
    return Bins(widths, spectrum=widths_of_labels(labels or (), gaps=False) is not None)


def possible_bins(labels: Sequence[str] | None, columns: Mapping[str, Floats]) -> Iterator[Bins]:
    """The bins that labels or columns of one number each may stand for. They serve only to raise doubts."""
    positions = {f"the column {name!r} holds": values for name, values in columns.items()}
    if (numbers := positions_of_labels(labels or ())) is not None:
        positions["the rows' names are"] = numbers
    for subject, values in positions.items():
        for role, widths in widths_of_positions(values):
            shown = ", ".join(f"{width:.4g}" for width in widths[:4]) + ", ..." * (len(widths) > 4)
            yield Bins(widths, "", len(widths) > 2, f", if {subject} the {role} of bins of widths {shown}")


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


@np.errstate(all="ignore")
def number_doubts(observed: Series, background: Series, signal: Floats | None, bins: Bins) -> Iterator[str]:
    """Why the numbers suggest that the counts or the background are densities.

    Each unit that they may be per is a rival to the signal as the cause of a misfit.
    """
    # Nothing says what an open bin was divided by, so only the closed ones are compared.
    closed = np.isfinite(bins.widths) & (bins.widths > 0)
    if not closed.any():
        return
    counts, widths = observed.values[closed], bins.widths[closed]
    values, errors = background.values[closed], background.errors[closed]
    usual = [*np.unique(widths)[:10].tolist(), 1.0, 10.0, 100.0]
    finer = [unit for unit in round_numbers(widths.min()).tolist() if are_multiples(widths, unit).all()]
    units = list(dict.fromkeys(usual + finer * bins.spectrum))
    whole = [u for u in units if is_whole(counts * widths / u, observed.slack[closed] * widths / u)]
    for unit in whole if not is_whole(counts) and (bins.spectrum or not bins.premise) else ():
        if unit in usual or not bins.premise:
            yield f"the observed values are whole only if they are events {_per(unit, bins)}"
    if (alone := deviance(counts, values, errors)) <= CLEAR_GAIN:
        return
    rivals = [(deviance(counts, values * widths / u, errors * widths / u), "background", u) for u in units]
    rivals += [
        (deviance(counts * widths / u, values, errors), "observed values", u) for u in whole if u in usual
    ]
    with_signal = None
    for misfit, part, unit in sorted(rivals):
        if alone - misfit <= CLEAR_GAIN or not (
            is_acceptable(misfit, len(counts)) or misfit < _LEFT_OVER * alone
        ):
            break
        if with_signal is None:
            added = _best_signal(observed.values, background, signal)[closed]
            with_signal = deviance(counts, values + added, errors)
        # Occam's factors, as in Schwarz's criterion: the signal's strength is fitted to 1 part in √χ², while
        # a density is one of several units, of which 1 counts as much as all the others, and of readings.
        trials = (1 if unit == 1 else len(units)) * (ROLES if bins.premise else 1)
        lead = misfit - with_signal - np.log(alone) + 2 * np.log(trials)
        if with_signal - misfit > _SIGNAL_MARGIN:
            yield f"the data and the background agree only with the {part} {_per(unit, bins)}"
        # Outside a spectrum some unit fits nearly any excess, so only a ratio of the width itself counts.
        elif lead < _SIGNAL_MARGIN and (bins.spectrum or unit == 1 < widths.min()):
            yield f"the excess may be a signal, but it also vanishes with the {part} {_per(unit, bins)}"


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


def _per(unit: float, bins: Bins) -> str:
    return f"per {unit:g} of bin width{bins.premise}"


def _best_signal(counts: Floats, background: Series, signal: Floats | None) -> Floats:
    """The signal at its best strength. If the values are counts, the open bins have a say in that."""
    from scipy.optimize import minimize_scalar

    shape = np.ones(len(counts)) if signal is None else np.maximum(signal, 0)
    if not 0 < shape.sum() < np.inf:
        return np.zeros(len(counts))
    shape = shape / shape.sum() * counts.sum()
    best = minimize_scalar(
        lambda share: deviance(counts, background.values + share * shape, background.errors),
        bounds=(0, 2),
        options={"xatol": 1e-9},
    )
    return np.asarray(best.x * shape)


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
