"""The histograms that a card's ``shapes`` lines point to, in ROOT or CSV files."""

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

from refprior.errors import InputError
from refprior.io.datacard.card import Card, Place, ShapeRule
from refprior.io.histograms import RootFiles
from refprior.io.sheets import read_sheet
from refprior.io.th1 import Histogram
from refprior.numerics.arrays import Floats

_PANDAS_SUFFIXES = (".json", ".html", ".pkl", ".xlsx", ".h5", ".parquet")


class ShapeFiles:
    """Finds a card's histograms. ``keywords`` says what each ``$WORD`` stands for."""

    def __init__(self, keywords: Mapping[str, str], root_files: RootFiles) -> None:
        self.root_files = root_files
        self._keywords = keywords
        self._binnings: dict[Hashable, tuple[str, Sequence[str | float]]] = {}
        self._edges: dict[Hashable, Floats | None] = {}
        self._csv_files: dict[Path, _CsvFile] = {}
        self._paths: dict[tuple[Path, str], Path] = {}

    def nominal(self, card: Card, channel: str, process: str) -> Histogram | None:
        """A process's histogram, or None if it is a plain count."""
        rule = _rule(card, channel, process)
        if rule is None:
            return None
        histogram = self._read(
            rule, rule.patterns[1], {"CHANNEL": channel, "PROCESS": process}, required=True
        )
        self._edges[id(card), channel, process] = histogram and histogram.edges
        return histogram

    def edges(self, card: Card, channel: str, process: str) -> Floats | None:
        """The ends of the bins of a `nominal` histogram that has been read."""
        return self._edges.get((id(card), channel, process))

    def varied(
        self, card: Card, channel: str, process: str, variation: str, needed_by: Place | None
    ) -> Histogram | None:
        """A varied histogram. If there is none, that is an error at the line ``needed_by``, or else None."""
        rule = _rule(card, channel, process)
        if rule is None or len(rule.patterns) < 3:
            if needed_by is None:
                return None
            raise needed_by.error(
                f"process {process} in bin {channel} has no 'shapes' line with $SYSTEMATIC; "
                "add one, or use lnN or shape?"
            )
        words = {"CHANNEL": channel, "PROCESS": process, "SYSTEMATIC": variation}
        return self._read(rule, rule.patterns[2], words, required=needed_by is not None)

    def locate(
        self, card: Card, channel: str, process: str, variation: str = ""
    ) -> tuple[Place, Path, str] | None:
        """The line that covers a process or a variation of it, with the file and the name that it gives."""
        rule = _rule(card, channel, process)
        if rule is None or (variation and len(rule.patterns) < 3):
            return None
        words = {**self._keywords, "CHANNEL": channel, "PROCESS": process, "SYSTEMATIC": variation}
        with rule.place.located():
            name = _substitute(rule.patterns[2 if variation else 1], words, is_path=False)
            return rule.place, self.path(rule.place, rule.patterns[0], words), name

    def path(self, place: Place, pattern: str, words: Mapping[str, str]) -> Path:
        """The file that a line names."""
        return self._locate(place.path, _substitute(pattern, {**self._keywords, **words}, is_path=True))

    def _read(self, rule: ShapeRule, pattern: str, words: dict[str, str], required: bool) -> Histogram | None:
        words = {"SYSTEMATIC": "", **self._keywords, **words}
        with rule.place.located():
            path = self.path(rule.place, rule.patterns[0], words)
            name = _substitute(pattern, words, is_path=False)
            histogram = self._find(path, name)
            if histogram is None and required:
                hint = "check the mass" if "$MASS" in pattern else "check the line's patterns"
                raise InputError(f"{path} has no histogram {name}; {hint}")
            if histogram is not None and histogram.labels:
                self._check_labels(histogram, name, path, (rule.place.path, words["CHANNEL"], path))
        return histogram

    def _find(self, path: Path, name: str) -> Histogram | None:
        if path.suffix.lower() != ".csv":
            # After a colon comes a name for the axis.
            return self.root_files.find(path, name.partition(":")[0])
        if path not in self._csv_files:
            self._csv_files[path] = _CsvFile(path)
        return self._csv_files[path].find(name)

    def _check_labels(self, histogram: Histogram, name: str, path: Path, channel: Hashable) -> None:
        first, labels = self._binnings.setdefault(channel, (name, histogram.labels))
        for label in set(labels) ^ set(histogram.labels):
            raise InputError(f"only one of {first} and {name} in {path} has the bin {label}; give it to both")

    def _locate(self, card: Path, name: str) -> Path:
        if (card, name) not in self._paths:
            if "://" in name:
                raise InputError(f"{name} is not a local file; download it, and give its path")
            if Path(name.split(":")[0]).suffix.lower() in _PANDAS_SUFFIXES:
                raise InputError(f"{name} is in a format that is not supported; save it as CSV or ROOT")
            found = [path for path in (card.parent / name, Path(name)) if os.path.isfile(path)]  # noqa: PTH113
            if not found:
                raise InputError(
                    f"there is no file {card.parent / name}; give its path from the card's folder"
                )
            self._paths[card, name] = found[0].resolve()
        return self._paths[card, name]


def _rule(card: Card, channel: str, process: str) -> ShapeRule | None:
    if not card.shape_rules:
        return None
    for key in ((channel, process), (channel, "*"), ("*", process), ("*", "*")):
        if rule := card.shape_rules.get(key):
            return rule if rule.patterns else None
    raise next(iter(card.shape_rules.values())).place.error(
        f"no 'shapes' line covers process {process} in bin {channel}; "
        f"add one, or 'shapes * {channel} FAKE' for a plain count"
    )


def _substitute(pattern: str, words: Mapping[str, str], is_path: bool) -> str:
    if "$" not in pattern:
        return pattern
    known = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))

    def value(found: re.Match[str]) -> str:
        if found[1]:
            return words[found[1]]
        if found[2].startswith("MASS"):
            raise InputError(f"{pattern} needs a mass; give one (--mass)")
        if is_path and found[2] in os.environ:
            return os.environ[found[2]]
        raise InputError(f"${found[2]} in {pattern} has no value; give one (--keyword {found[2]}=VALUE)")

    return re.sub(rf"\$(?:({known})|\{{?(\w+)\}}?)", value, pattern)


class _CsvFile:
    """Leading columns select a histogram, the next lists its bins, and the last two hold the sums."""

    def __init__(self, path: Path) -> None:
        self._sheet = sheet = read_sheet(path, ("sum_w", "sum_ww"))
        if len(sheet.header) < 4:
            raise InputError(
                f"{path} has too few columns; give channel, process, systematic, bin, sum_w, sum_ww"
            )
        self._numbers: dict[str, Floats] = {}
        self._rows: dict[tuple[str | float, ...], dict[str | float, int]] = defaultdict(dict)
        for index, row in enumerate(sheet.rows):
            *selection, label = map(_label, row[:-2])
            if self._rows[tuple(selection)].setdefault(label, index) != index:
                raise InputError(
                    f"{sheet.place(index, len(selection))}: this bin is given twice; keep one row"
                )
        # The same bin must stand at the same place in every histogram, however the rows are sorted.
        labels = list(dict.fromkeys(_label(row[-3]) for row in sheet.rows))
        if all(isinstance(label, float) for label in labels):
            labels.sort()
        self._order = {label: position for position, label in enumerate(labels)}

    def find(self, name: str) -> Histogram | None:
        labels, _, columns = name.partition(",")
        selection, count = labels.split(":"), len(self._sheet.header) - 3
        selection += ["nominal"] * (len(selection) == count - 1)
        sums = columns.split(":") if columns else ["sum_w", "sum_ww"]
        if len(selection) != count or len(sums) != 2:
            form = ":".join(self._sheet.header[:count]).upper()
            raise InputError(
                f"{name} does not fit the columns of {self._sheet.source}; write {form}[,SUM:SQUARES]"
            )
        rows = self._rows.get(tuple(map(_label, selection)))
        if rows is None:
            return None
        for column in sums:
            if column not in self._numbers:
                self._numbers[column] = self._sheet.numbers(column)
        bins = sorted(rows, key=self._order.__getitem__)
        values, variances = (self._numbers[column][[rows[label] for label in bins]] for column in sums)
        return Histogram(values, variances, bins)


def _label(text: str) -> str | float:
    """125 and 125.0 are the same label."""
    return float(text) if re.fullmatch(r"\s*[-+]?\d+(\.\d*)?\s*", text) else text.strip()
