"""What each column of a counting table means, judged by its name."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from refprior.errors import InputError
from refprior.io import column_words as vocabulary
from refprior.io import processes
from refprior.io.cells import column_key, find_column
from refprior.io.column_words import ERROR, ERROR_WORDS, FILLERS, KINDS, PERCENT, SIDES, STEMS

# In order of preference.
OBSERVED = ("observed", "observed_events", "n_observed", "obs", "n_obs", "nobs", "data", "n")
REGION = ("region", "signal_region", "sr", "label", "name", "channel", "bin")
HEADER_NAMES = (*OBSERVED[:-2], "region", "background", "bkg", "background_error", "signal", "signal_error")

_USE = re.compile(r"region|observed|third_moment|(signal|background)(_.+)?")
_UNNAMED = re.compile(r"column \d+|Unnamed: \d+")


@dataclass(frozen=True)
class ErrorColumn:
    """A column of errors.

    Attributes
    ----------
    kind
        ``stat``, ``syst``, or empty for the whole error.
    side
        ``up``, ``down``, or empty for both.
    squared
        Whether it holds variances.
    """

    name: str
    kind: str
    side: str
    percent: bool
    squared: bool


@dataclass
class YieldColumns:
    """The columns of the signal or of one background component, by their names in the file."""

    value: str | None = None
    count: str | None = None
    scale: str | None = None
    errors: list[ErrorColumn] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        """All of them."""
        given = [name for name in (self.value, self.count, self.scale) if name is not None]
        return given + [column.name for column in self.errors]


@dataclass(frozen=True)
class Layout:
    """The use of every column.

    Attributes
    ----------
    backgrounds
        The candidates for the background, which their numbers have yet to bear out.
    confirmed
        Those of them that the user chose.
    unused
        The columns with numbers that have no use.
    """

    region: str | None
    observed: str | None
    third_moment: str | None
    signal: YieldColumns | None
    backgrounds: dict[str, YieldColumns]
    confirmed: set[str]
    unused: list[str]


def layout_of(
    names: Sequence[str],
    without_numbers: Collection[str],
    source: str,
    uses: Mapping[str, str],
    components: Sequence[str] = (),
) -> Layout:
    """Give each column its use, and refuse any that may be meant for one but has none.

    ``uses`` holds the columns that the user chose, as in ``{"signal": "m500"}``, and ``components`` those
    that the user wants added. With these, or with a chosen ``background``, no other column is a background.
    """
    complete = bool(components) or "background" in uses
    uses = {**uses, **_component_uses(components, uses)}
    by_key = _keyed(names, uses, source)
    region, observed, moment = (
        next((by_key[key] for key in keys if key in by_key), None)
        for keys in (REGION, OBSERVED, ["third_moment"])
    )
    for previous, name in itertools.pairwise(names):
        # A spreadsheet saves a heading that spans a yield and its error over the first cell only.
        after_yield = previous in uses.values() or STEMS.keys() & column_key(previous).split("_")
        unnamed = _UNNAMED.fullmatch(name) and column_key(name) in by_key
        if after_yield and unnamed and name not in without_numbers:
            raise _unclear(source, name, f"has no name, and may hold the error of {previous!r}")
    yields: dict[tuple[str, str], YieldColumns] = {}
    unused = []
    chosen = [column_key(name) for use, name in uses.items() if use.startswith(("signal", "background"))]
    for key, name in by_key.items():
        if name in (region, observed, moment) and key in (*REGION, *OBSERVED, "third_moment"):
            continue
        words = key.split("_")
        stem = next((word for word in words if word in STEMS), "")
        rest = [word for word in words if word != stem and word not in FILLERS]
        component = _component(rest)
        other_signal = stem == "signal" and "signal" in uses and any(map(str.isdigit, "".join(component)))
        if stem and not other_signal and not (name in without_numbers and component):
            columns = yields.setdefault((STEMS[stem], "_".join(component)), YieldColumns())
            _assign(columns, name, rest[len(component) :], source)
        elif name not in without_numbers:
            if doubt := vocabulary.doubt(key, by_key.keys(), chosen, other_signal):
                raise _unclear(source, name, doubt)
            unused.append(name)
    picked = {name for use, name in by_key.items() if use in uses}
    confirmed = set()
    for (stem, part), columns in list(yields.items()):
        if stem == "background" and (columns.value or columns.count) in picked:
            confirmed.add(part or stem)
        else:
            _check_component(stem, part, columns, source)
        _check_complete(columns, source)
        if stem == "background" and complete and (part or stem) not in confirmed:
            unused += yields.pop((stem, part)).names
    _check_unused(unused, names, [c for c in yields.values() if c.value in picked], source)
    backgrounds = {part or stem: columns for (stem, part), columns in yields.items() if stem == "background"}
    if not backgrounds:
        raise InputError(
            f"{source}: no column is named background; add one, with 0 where none is expected, or choose "
            "with --column background=NAME or --component NAME. "
            f"The columns are {', '.join(names):.400}"
        )
    return Layout(region, observed, moment, yields.get(("signal", "")), backgrounds, confirmed, unused)


def _component_uses(components: Sequence[str], uses: Mapping[str, str]) -> dict[str, str]:
    """Each component under a use that is named after it."""
    found: dict[str, str] = {}
    for name in components:
        if column_key(name) not in map(column_key, [*uses.values(), *found.values()]):
            words = [w for w in column_key(name).split("_") if w not in {*STEMS, *FILLERS, *ERROR_WORDS}]
            use = "_".join(["background", *words])
            found[f"{use}_{len(found) + 1}" if use in {*uses, *found} else use] = name
    return found


def _check_unused(
    unused: Sequence[str], names: Sequence[str], chosen: Sequence[YieldColumns], source: str
) -> None:
    """A column that is named after a chosen yield, and has no error of its own, may be that yield's."""
    for columns in (columns for columns in chosen if not columns.errors):
        for name in unused:
            if processes.extends(name, str(columns.value)) and not vocabulary.error_columns(names)[name]:
                raise _unclear(source, name, f"may be the error or the variance of {columns.value!r}")


def _keyed(names: Sequence[str], uses: Mapping[str, str], source: str) -> dict[str, str]:
    """The columns by key. A chosen one has its use as its key, and a chosen yield brings its own errors."""
    by_key: dict[str, str] = {}
    for name in names:
        if by_key.setdefault(column_key(name), name) != name:
            raise InputError(f"{source}: the column {name!r} is given twice; keep one")
    chosen = {use: names[find_column(names, name, source)] for use, name in uses.items()}
    errors, replaced = vocabulary.error_columns(names), set[str]()
    for use, name in list(chosen.items()):
        if not _USE.fullmatch(use):
            raise InputError(
                f"--column {use}: a table has no such use; choose region, observed, or a signal or "
                "background column such as signal_error"
            )
        if not use.startswith(("signal", "background")) or ERROR_WORDS.intersection(use.split("_")):
            continue
        others = errors.get(by_key[use], {}) if by_key.get(use, name) != name else {}
        replaced |= others.keys()
        own = errors.get(name, {})
        if any(vocabulary.error_columns([use, *uses])[use]):
            replaced |= own.keys()
        elif others and not own:
            raise InputError(
                f"{source}: {name} has no error column, and {min(others)} is the error of {by_key[use]}. "
                f"Take it with --column {f'{use}_error={min(others)}'!r}, or give --ignore-column"
            )
        else:
            chosen |= {f"{use}_{words}": column for column, words in own.items()}
    dropped = replaced | set(chosen.values())
    return {key: name for key, name in by_key.items() if name not in dropped} | chosen


def _component(words: list[str]) -> list[str]:
    """The words that name a component, without those after them that say what the column holds."""
    end = len(words)
    if words[-1:] in (["count"], ["scale"]):
        return words[:-1]
    while end and words[end - 1] in ERROR_WORDS:
        end -= 1
    return words[:end]


def _assign(columns: YieldColumns, name: str, words: list[str], source: str) -> None:
    if words in ([], ["count"], ["scale"]):
        role = words[0] if words else "value"
        if (other := getattr(columns, role)) is not None:
            raise _unclear(source, name, f"gives the same yield as {other!r}")
        setattr(columns, role, name)
        return
    kinds = {KINDS[word] for word in words if word in KINDS}
    sides = {SIDES[word] for word in words if word in SIDES}
    squared, percent = "variance" in words, not PERCENT.isdisjoint(words)
    if len(sides) > 1 or not (kinds or squared or ERROR.intersection(words)) or (squared and percent):
        raise _unclear(
            source, name, "may be an error or a varied yield; errors end in _error_up or _error_down"
        )
    kind = kinds.pop() if len(kinds) == 1 else ""
    columns.errors.append(ErrorColumn(name, kind, "".join(sides), percent, squared))


def _check_component(stem: str, component: str, columns: YieldColumns, source: str) -> None:
    if not component or (stem == "background" and processes.process_of(component)):
        return
    name, words = columns.names[0], component.split("_")
    if any(map(vocabulary.resembles_error, words)):
        raise _unclear(
            source, name, f"looks like an error but is not one that is known, such as {stem}_error"
        )
    if not vocabulary.NO_COMPONENT.isdisjoint(words):
        raise _unclear(source, name, f"concerns the {stem} but is neither {stem} nor {stem}_error")
    if stem == "signal":
        raise InputError(
            f"{source}: the column {name!r} concerns the signal but is neither signal nor signal_error. "
            f"If it is the yield, give --column {f'signal={name}'!r}; --ignore-column leaves others out"
        )


def _check_complete(columns: YieldColumns, source: str) -> None:
    if columns.count or columns.scale:
        if not (columns.count and columns.scale) or len(columns.names) > 2:
            raise InputError(
                f"{source}, columns {', '.join(columns.names)}: a subsidiary count takes exactly two "
                "columns, ending in _count and _scale, in place of the yield and its error"
            )
        return
    if columns.value is None:
        raise _unclear(source, columns.names[0], "is the error of a yield that has no column")
    kinds = {column.kind for column in columns.errors}
    for kind in kinds:
        sides = sorted(column.side for column in columns.errors if column.kind == kind)
        if sides not in ([""], ["down", "up"]) or (not kind and len(kinds) > 1):
            raise InputError(
                f"{source}, columns {', '.join(columns.names[1:])}: give the whole error or stat and syst "
                "parts, each as one column or as _up and _down; --ignore-column leaves a column out"
            )


def _unclear(source: str, name: str, reason: str) -> InputError:
    return InputError(
        f"{source}: the column {name!r} {reason}. Rename it, give its use with --column USE=NAME, or leave "
        f"it out with --ignore-column {name!r}"
    )
