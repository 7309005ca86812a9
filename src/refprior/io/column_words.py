"""The words of columns' names: which mean a yield or an error, and which come too close to be ignored."""

import difflib
import functools
import re
from collections.abc import Collection, Iterable, Sequence

from refprior.io.cells import column_key

STEMS = dict.fromkeys(("background", "backgrounds", "bkg", "bkgd", "bg"), "background") | {"signal": "signal"}
FILLERS = {"value", "yield", "events", "expected"}
ERROR = {"error", "errors", "err", "uncertainty", "uncertainties", "unc", "uncert", "sd", "std", "sigma", "±"}
KINDS = dict.fromkeys(("stat", "statistical"), "stat") | dict.fromkeys(("syst", "sys", "systematic"), "syst")
SIDES = dict.fromkeys(("up", "plus", "high", "hi", "+"), "up")
SIDES |= dict.fromkeys(("down", "minus", "low", "lo", "dn"), "down")
PERCENT = {"%", "percent", "pct"}
ERROR_WORDS = ERROR | KINDS.keys() | SIDES.keys() | PERCENT | {"variance"}

SPREADS = {"var", "variance", "rel", "relative", "delta", "dev", "deviation", "rms", "e", "d", "δ", "σ", "pm"}
NO_COMPONENT = ERROR_WORDS | SPREADS | {"width", "min", "max"}
"""With a yield's name, these make neither an error that we can read nor a component to add."""

_YIELD = "n?(?:s|sig|sgn|signal|b|bg|bkgd?|bckg|back|background|sm|exp|expected|pred|prediction|mc)"
_SPREAD = "|".join(sorted({*SPREADS, "sigma", "sd", "std", "sig", "u", "s", "up", "down", "dn"}))
# Such as dB, σ_bkg, sigmaS or b_rel; sig, ns and s may be the signal itself.
_SHORTHAND = re.compile(
    rf"(?:{_SPREAD}){{1,3}}{_YIELD}|{_YIELD}(?:{_SPREAD}){{1,3}}|n?(?:s|sig)|"
    r"sigma|delta|δ|σ|variance|rms|(?:standard)?deviation|up|down|dn|plus|minus|plusminus|\+|pm|%|"
    r"cov|covariance|covariancematrix|correlations?|(?:sum(?:of)?)?(?:w2|(?:weights?|w)(?:sq|squared)|squaredweights)|"
)
_ERRORS_IN_FULL = ("error", "err", "uncertainty", "syst", "systematic", "statistical")
_ERRORS_ABROAD = ("fehler", "unsicherheit", "incertezza", "incertitude", "incertidumbre", "erreur")


def error_columns(names: Sequence[str]) -> dict[str, dict[str, str]]:
    """For each column, those that are named as its errors, with the words that they add to its name."""
    by_subject: dict[str, list[str]] = {}
    for name in names:
        by_subject.setdefault(_subject(column_key(name)), []).append(name)
    found: dict[str, dict[str, str]] = {name: {} for name in names}
    for group in by_subject.values():
        words = {name: [w for w in column_key(name).split("_") if w in ERROR_WORDS] for name in group}
        owner = min(group, key=lambda name: len(words[name]))
        for name in group:
            added = [word for word in words[name] if word not in words[owner]]
            if added and set(words[owner]) <= set(words[name]):
                found[owner][name] = "_".join(added)
    return found


def doubt(key: str, keys: Collection[str], chosen: Collection[str], other_signal: bool) -> str:
    """Why a column of numbers that has no use may be meant as a yield or an error; empty if it isn't.

    ``keys`` are those of all columns, and ``chosen`` those of the yields that the user named.
    ``other_signal`` marks a signal that the user passed over.
    """
    words = key.split("_")
    joined = "".join(words)
    for own in chosen:
        before, found, after = joined.partition(own.replace("_", ""))
        if found and re.fullmatch(rf"({_SPREAD}){{1,3}}", before + after):
            return "may be the error of the chosen yield"
    # A plus inside a name, as in W+jets, is no side of an error.
    inner = {"+"}.intersection(words[1:-1])
    subject = "_".join(w for w in words if w in inner or not (resembles_error(w) or w in ERROR_WORDS))
    if subject != key and subject in keys and (other_signal or not _closest(subject, STEMS, 0.75)):
        return ""  # the error of some other column
    if other_signal:
        return "" if NO_COMPONENT.isdisjoint(words) and subject == key else "may be meant as signal_error"
    if meant := _closest(joined, ("background_error", "signal_error", "background", "signal"), 0.76):
        return f"looks like {meant}"
    if "observed" not in keys and "observed" not in words and _closest(joined, ["observed"], 0.8):
        return "looks like observed"
    bare = "".join(word for word in words if word not in FILLERS)
    if any(_SHORTHAND.fullmatch(form) for form in (joined, bare or joined)) or any(
        resembles_error(word) for word in words if word != "sigma"
    ):
        return "may be meant as signal, signal_error or background_error"
    if any(_closest(word, ["background"], 0.8) or "bkg" in word for word in words):
        return "looks like a part of the background"
    return ""


@functools.lru_cache(maxsize=2**12)
def resembles_error(word: str) -> bool:
    """Whether a word means an error, however it is spelt."""
    return (
        word in ERROR
        or word in KINDS
        or word.endswith(("err", "error", "unc", "fehler"))
        or word.startswith(("err", "uncert", "stdev", "stddev"))
        or bool(_closest(word, _ERRORS_IN_FULL, 0.75) or _closest(word, _ERRORS_ABROAD, 0.85))
    )


def _subject(key: str) -> str:
    """What a column is about. Numbers say enough: ``error_500`` belongs to ``signal_500``."""
    idle = FILLERS | {"signal", "sig"} if any(map(str.isdigit, key)) else set()
    return "_".join(STEMS.get(w, w) for w in key.split("_") if w not in ERROR_WORDS and w not in idle)


def _closest(word: str, choices: Iterable[str], cutoff: float) -> str:
    return "".join(difflib.get_close_matches(word, list(choices), 1, cutoff))
