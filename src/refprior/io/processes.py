"""Names that are known to mean one background process, or the whole background.

These lists only ever spare the user a question. A name that is not in them is never trusted: the numbers
must bear it out, or the user.
"""

import re
from collections.abc import Sequence

from refprior.io.cells import column_key
from refprior.io.column_words import FILLERS, STEMS

MIXED = "mixed"
REMAINDER = "remainder"
_DECAY = r"(?:jets?|gamma|bar|nunu|vv|inv|ll|l?nu|lv|ee|e|mumu|mu|tautau|tau|bb?|cc?|qq|jj?|hf|lf|light|\dl)"
_FAMILIES = {
    "top": r"tops?|tt[vwzhxt]?|tttt|(?:single|four)top|singlet|stop|st|tw|wt|tzq?",
    "boson": r"[wz]|vjets?|dy|drell|drellyan|gjets?|gamma|photons?",
    "bosons": r"[vwz]{2,3}|(?:di|tri|multi)bosons?|diphotons?",
    "higgs": r"higgs|ggh|ggf|vbf|[vwz]h|hh",
    "jets": r"qcd|(?:multi|di)jets?",
    "ambient": r"cosmics?|cosmogenic|neutrons?|neutrinos?|radon|solar|atmospheric|accidentals?|"
    r"beam|halo|pileup",
    MIXED: r"fakes?|(?:non)?prompt|misid|flips?|lost|lostlep(?:ton)?|(?:ir)?reducible|ewk?|electroweak|"
    r"combinatori(?:al|c)|peaking|continuum|(?:non)?resonant|instrumental|conversions?",
    REMAINDER: r"others?|rare|rest|minor|misc|remaining",
}
_PROCESSES = {family: re.compile(rf"(?:{names}){_DECAY}*") for family, names in _FAMILIES.items()}
_GROUPS = {
    "top": r"tt(bar)?|single_?top",
    "v_?jets": r"[wz](_?jets)?",
    "(di|multi)bosons?|vv": r"[wz]{2}",
    "ewk?|electroweak": r"[wzv]{1,2}(_?jets)?|dibosons?",
}
_DETAIL = re.compile(rf"{_DECAY}+|\+|and|single|multi|non|yan|charge|quarks?|leptons?|electrons?|muons?|taus")
_TOTAL = {"total", "totals", "tot", "sum", "all", "sm", "standard", "model"}
_IDLE = {*FILLERS, "number", "of", "n", "event", "yields", "predicted", "prediction", "estimate", "estimated"}
_IDLE |= {"count", "the", "mathrm", "text", "rm"}
_NO_YIELD = re.compile(
    r"(?<![^_])(acc(x?eff|eptance|(?![a-z]))|eff(icienc|(?![a-z]))|xsec|limit|ul(?![a-z])|cls|s95)"
)


def own_words(name: str) -> list[str]:
    """The words of a name that say more than "the background's yield"."""
    key = re.sub(r"(?<![^_])t_(bar|overline)_t", "tt", column_key(name))
    return [word for word in key.split("_") if word and word not in _IDLE and STEMS.get(word) != "background"]


def process_of(name: str) -> str:
    """The family of the process, if every word of the name is understood; else empty."""
    words = own_words(name)
    families = [_family(word) for word in words]
    if all(family or _DETAIL.fullmatch(word) for family, word in zip(families, words, strict=True)):
        return next(filter(None, families), "")
    return ""


def is_part_of(name: str, group: str) -> bool:
    """Whether a process is one that the other commonly includes, as ``top`` does ``ttbar``."""
    own, other = ("_".join(word for word in own_words(text) if word != "+") for text in (name, group))
    return any(re.fullmatch(whole, other) and re.fullmatch(part, own) for whole, part in _GROUPS.items())


def may_overlap(name: str, other: str) -> bool:
    """Whether the names leave room for shared events: one is unknown, or both are of one particle."""
    if not (process_of(name) and process_of(other)):
        return True
    first, second = (
        re.sub(rf"(?<=.){_DECAY}+$", "", next(filter(_family, own_words(text)))) for text in (name, other)
    )
    return first == second


def mentions_process(name: str) -> bool:
    """Whether any word of the name is a process."""
    return any(map(_family, own_words(name)))


def means_total(name: str) -> bool:
    """Whether the name says "total" and nothing else."""
    words = own_words(name)
    return bool(words) and _TOTAL.issuperset(words)


def means_no_yield(name: str) -> bool:
    """Whether the name is that of an efficiency, a cross section or a limit."""
    return _NO_YIELD.search(column_key(name)) is not None


def are_numbered(names: Sequence[str]) -> bool:
    """Whether the names only count the columns: 1, 2, 3 or a, b, c."""
    own = {"_".join(own_words(name)) for name in names}
    counts = [list(map(str, range(start, start + len(names)))) for start in (0, 1)]
    return any(own == set(labels) for labels in [*counts, [chr(ord("a") + k) for k in range(len(names))]])


def are_alike(name: str, other: str) -> bool:
    """Whether two names differ only in their numbers, as those of signal points do."""
    first, second = (re.sub(r"-?\d+([.p]\d+)?", "#", column_key(text)) for text in (name, other))
    return first == second


def extends(name: str, other: str) -> bool:
    """Whether a name is another with something added, as ``m500_sumw2`` or ``sumw2`` is.

    More digits in a number, or further numbers, make the name of another signal point.
    """
    long, short = ("_".join(w for w in column_key(n).split("_") if w not in FILLERS) for n in (name, other))
    rest = long.removeprefix(short)
    if not short or rest in ("", long):
        return False
    if not rest.startswith("_"):
        return rest == "2" and short[-1].isalpha()
    return not re.search(r"(?<![a-z])\d|\d\d", rest) and not means_no_yield(rest) and not process_of(rest)


def _family(word: str) -> str:
    return next((family for family, names in _PROCESSES.items() if names.fullmatch(word)), "")
