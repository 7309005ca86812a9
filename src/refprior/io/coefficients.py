"""Tables of the terms in 1 + A c + B c² + ..., by bin, as analyses of effective theories publish them."""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io.cells import column_key, is_number
from refprior.io.column_words import ERROR_WORDS, STEMS, error_columns
from refprior.io.columns import OBSERVED
from refprior.io.grids import Grid, grid_of_document, grid_of_sheet
from refprior.io.sheets import read_sheet
from refprior.io.signal_tables import BIN, CHANNEL, Row, cell_text, column_among, document_of
from refprior.io.signal_yields import bin_number, first_number
from refprior.models.formulas import Term, apply, names_in, parse_formula, product, total
from refprior.models.names import alternatives, fitting, listed
from refprior.models.rescaling import Process
from refprior.numerics.arrays import Floats

_PROCESS = ("process", "sample")
_PARAMETER = ("parameter", "operator", "coupling", "coefficient", "wilson_coefficient")
_STANDARD = ("sm", "standard_model", "constant", "nominal", "1")
_LINEAR, _QUADRATIC = "linear|lin|interference|int", "quadratic|quad"
_KEYS = (*CHANNEL, *BIN, *_PROCESS, *_PARAMETER, "linear", "quadratic")
_NO_TERM = (
    ERROR_WORDS - {"+"} | STEMS.keys() | {"min", "max", "edge", "width", "id", "index", "unnamed", "column"}
)
_BLANK = ("", "-", "--", "—")


class Coefficients(NamedTuple):
    """The factors by process and bin, their parameters in the table's order, and the unused columns."""

    factors: dict[tuple[Process, int], Term]
    names: tuple[str, ...]
    source: str
    unused: list[str]


def read_coefficients(given: Any, processes: Sequence[Process]) -> Coefficients:
    """The factors of a table's rows, which multiply the signals unless they name their process."""
    grid = _grid(given)
    channel = column_among(grid, CHANNEL)
    number = column_among(grid.without([channel or ""]), BIN)
    if channel and not number and column_key(channel) == "bin" and _numbers_bins(grid, channel, processes):
        channel, number = None, channel
    process, parameter = column_among(grid, _PROCESS), column_among(grid, _PARAMETER)
    values = grid.without([name for name in (channel, number, process, parameter) if name])
    standard, headings = column_among(values, _STANDARD), _term_columns(values)
    unused = [name for name in values.columns if name != standard and name not in headings]
    columns = {name: _numbers(values, name) for name in values.columns if name not in (*unused, standard)}
    if not columns:
        raise InputError(f"{grid.source}: no column holds a term; name them as in c, c^2 and c*d")
    if standard:
        if not (yields := values.numbers(standard)).all():
            line = grid.rows[int(np.argmin(yields != 0))]
            raise InputError(
                f"{grid.source}, {line}: {standard} is 0, so no factor gives the terms; use --scale"
            )
        columns = {name: column / yields for name, column in columns.items()}

    def texts(name: str | None) -> list[str]:
        return [cell_text(cell) for cell in grid.columns[name]] if name else [""] * len(grid.rows)

    groups: dict[tuple[str, str], list[tuple[int, Row]]] = defaultdict(list)
    cells = zip(texts(channel), texts(number), texts(process), texts(parameter), strict=True)
    channels, known = _channels(processes), {own.name for own in processes}
    for k, (where, index, what, name) in enumerate(cells):
        place = f"{grid.source}, {grid.rows[k]}"
        for column, text in ((channel, where), (process, what), (parameter, name)):
            if column and not text:
                raise InputError(f"{place}: {column} is empty; fill it in every row, with * for all")
        # The bins of a simplified template cross section are processes.
        if not what and where in known and where not in {*channels, *_labels(processes)}:
            where, what = "*", where
        groups[what, name].append((k, Row(where, index, place)))
    sums: dict[tuple[Process, int], list[Term]] = defaultdict(list)
    order: list[Term] = []
    for (what, name), members in groups.items():
        terms = _terms(list(columns), name, members[0][1].place if name else grid.source)
        order += terms
        chosen = _chosen(what, processes, members[0][1].place)
        for (k, row), bins in zip(members, _bins([row for _, row in members], processes), strict=True):
            if not (targets := [(p, index) for where, index in bins for p in chosen if p.channel == where]):
                raise InputError(f"{row.place}: {row.channel} has no {what or 'signal'}; leave the row out")
            own = total(
                apply("*", float(c[k]), term) for c, term in zip(columns.values(), terms, strict=True)
            )
            for target in targets:
                sums[target].append(own)
    factors = {target: total([1.0, *terms]) for target, terms in sums.items()}
    if not (used := set(names_in(*factors.values()))):
        raise InputError(f"{grid.source}: every coefficient is 0; give those of at least one parameter")
    return Coefficients(factors, tuple(n for n in names_in(*order) if n in used), grid.source, unused)


def _grid(given: Any) -> Grid:
    name, document = document_of(given, "coefficients")
    grid = grid_of_sheet(read_sheet(name, _KEYS)) if document is NotImplemented else None
    if grid is None:
        if not document or not isinstance(document, Mapping | list):
            raise InputError(f"{name}: give a table, as in {{'channel': ['SR'], 'c': [0.4], 'c^2': [0.1]}}")
        grid = _grid_of_terms(document, name)
    if not grid.rows:
        raise InputError(f"{name}: the table has no rows; give one for each bin")
    return grid


def _grid_of_terms(document: Any, source: str) -> Grid:
    """The general reader would take c*d and c_d, or cW and cw, for one column."""
    rows = document if isinstance(document, list) else []
    if rows and all(isinstance(row, Mapping) for row in rows):
        document = {key: [row.get(key) for row in rows] for key in dict.fromkeys(k for r in rows for k in r)}
    elif isinstance(document, Mapping) and all(isinstance(row, Mapping) for row in document.values()):
        return _grid_of_terms([{"channel": name, **row} for name, row in document.items()], source)
    if not isinstance(document, Mapping) or any(isinstance(cells, Mapping) for cells in document.values()):
        return grid_of_document(document, source, _KEYS)
    columns = {str(name): np.array(cells, object, ndmin=1).tolist() for name, cells in document.items()}
    size = max(map(len, columns.values()))
    if uneven := [name for name, cells in columns.items() if len(cells) not in (1, size)]:
        raise InputError(f"{source}: {uneven[0]} has too few values; give one for each of the {size} rows")
    columns = {name: cells * size if len(cells) == 1 else cells for name, cells in columns.items()}
    return Grid(source, columns, [f"row {k + 1}" for k in range(size)])


def _numbers_bins(grid: Grid, column: str, processes: Sequence[Process]) -> bool:
    """Whether a column named bin has numbers, as opposed to a datacard's names."""
    names = {*_channels(processes), *_labels(processes)}
    return all(is_number(text := cell_text(cell)) and text not in names for cell in grid.columns[column])


def _term_columns(grid: Grid) -> set[str]:
    """Those with numbers, but for yields, edges and errors. A parameter in a product may have any name."""
    errors = {name for own in error_columns(list(grid.columns)).values() for name in own}
    numeric = [name for name in grid.columns if name not in grid.without_numbers() | errors]
    products = [name for name in numeric if re.search(r"[*^·×]", _formula_text(name))]
    factors = {word for name in products for word in re.findall(r"\w+", _formula_text(name))}
    return {
        name
        for name, key in zip(numeric, map(column_key, numeric), strict=True)
        if name in products
        or _formula_text(name) in factors
        or (key not in OBSERVED and _NO_TERM.isdisjoint(key.split("_")))
    }


def _numbers(grid: Grid, name: str) -> Floats:
    """Publications leave out the terms that vanish."""
    cells = [0 if cell_text(cell) in _BLANK else cell for cell in grid.columns[name]]
    return replace(grid, columns={name: cells}).numbers(name)


def _terms(headings: Sequence[str], parameter: str, place: str) -> list[Term]:
    """What each column's coefficients multiply."""
    texts = [_formula_text(heading) for heading in headings]
    letters = any(re.match(r"B($|[_ (\[])", text) for text in texts) and not re.search(
        r"[*^]", "".join(texts)
    )
    orders = [
        f"(?i:{words})" + f"|{letter}" * letters for words, letter in ((_LINEAR, "A"), (_QUADRATIC, "B"))
    ]
    parts = [_with_order(text, orders) for text in texts]
    plain = [name for name, order in parts if name and order == 1]
    terms: list[Term] = []
    for heading, (name, order) in zip(headings, parts, strict=True):
        if parameter and name:
            raise InputError(
                f"{place}: the rows name their parameters, so call {heading!r} linear or quadratic"
            )
        pairs = (pair for pair in itertools.product(plain, repeat=2) if name == "_".join(pair))
        try:
            if order == 2 and name not in plain and (pair := next(pairs, None)):
                term = product(pair)
            else:
                term = parse_formula(name or _formula_text(parameter) or "c")
                # The row of a pair, c*d, has its cross term in either column.
                term = product([term, term]) if order == 2 and isinstance(term, str) else term
        except InputError as error:
            if parameter:
                raise InputError(
                    f"{place}: {parameter!r:.60} is no parameter's name, nor a product c*d"
                ) from None
            raise InputError(
                f"{place}: the column {heading!r} is no term, such as c, c^2 or c*d; {error}"
            ) from None
        if not names_in(term):
            raise InputError(
                f"{place}: the column {heading!r} names no parameter; call it as in c, c^2 or c*d"
            )
        terms.append(term)
    return terms


def _formula_text(heading: str) -> str:
    return re.sub(r"[$\\{}]", "", re.sub(r"\\(cdot|times)", "*", cell_text(heading))).replace("²", "^2")


def _with_order(text: str, orders: Sequence[str]) -> tuple[str, int]:
    """A heading without a word such as quadratic, and the order that the word gives."""
    for order, words in enumerate(orders, start=1):
        for form in (rf"(?:{words})(?:[_ :(\[]+(.+?)[)\]]?)?", rf"(.+?)[_ (]+(?:{words})\)?"):
            if found := re.fullmatch(form, text):
                return "" if found[1] in (None, "term", "coefficient") else found[1], order
    return text, 1


def _channels(processes: Sequence[Process]) -> dict[str, int]:
    return {process.channel: process.bins for process in processes}


def _labels(processes: Sequence[Process]) -> dict[str, tuple[str, int]]:
    return {label: (p.channel, index) for p in processes for index, label in enumerate(p.rows)}


def _chosen(pattern: str, processes: Sequence[Process], place: str) -> list[Process]:
    names = list(dict.fromkeys(process.name for process in processes))
    wanted = [pattern] if pattern in names else fitting(pattern, names)
    if found := [p for p in processes if (p.name in wanted if pattern else p.signal)]:
        return found
    if pattern:
        raise InputError(f"{place}: no process matches {pattern!r}; {alternatives(pattern, names)}")
    raise InputError(f"{place}: the model has no signal; add a column process, with any of {listed(names)}")


def _bins(rows: Sequence[Row], processes: Sequence[Process]) -> list[list[tuple[str, int]]]:
    """For each row, its bins: one, or all of some channels if it is their only row and has no number."""
    channels, labels = _channels(processes), _labels(processes)
    found: list[list[tuple[str, int]]] = [[] for _ in rows]
    unnumbered: dict[str, list[int]] = defaultdict(list)
    numbered: list[tuple[int, str]] = []
    for k, row in enumerate(rows):
        if not row.channel and len(rows) > 1 and len(channels) > 1:
            raise InputError(
                f"{row.place}: the model has several channels; name each row's in a column channel"
            )
        pattern = row.channel or "*"
        names = [pattern] if pattern in channels else fitting(pattern, channels)
        own = [pattern] if pattern in labels else [] if names else fitting(pattern, labels)
        if own and not (row.bin and names):
            found[k] = [labels[label] for label in own]
        elif not names:
            choices = alternatives(pattern, [*labels, *channels])
            raise InputError(f"{row.place}: the model has no channel {pattern!r}; {choices}")
        for name in () if found[k] else names:
            numbered.append((k, name)) if row.bin else unnumbered[name].append(k)
    for name, members in unnumbered.items():
        if len({rows[k].channel for k in members}) > 1:
            first_row, last_row = rows[members[0]], rows[members[-1]]
            raise InputError(
                f"{last_row.place}: {name} already has its terms, from {first_row.place}; keep one"
            )
        if len(members) not in (1, size := channels[name]):
            raise InputError(
                f"{rows[members[-1]].place}: {name} has {size} bin{'s' * (size > 1)} but {len(members)} "
                "rows; give one for each bin in order, or number them in a column named bin"
            )
        for index, k in enumerate(members * (size // len(members))):
            found[k].append((name, index))
    numbers = [(rows[k]._replace(channel=n), bin_number(rows[k]), slice(0, channels[n])) for k, n in numbered]
    first = first_number(numbers, "coefficients")
    for (k, name), (_, number, _) in zip(numbered, numbers, strict=True):
        found[k].append((name, number - first))
    seen: dict[tuple[str, int], Row] = {}
    for row, bins in zip(rows, found, strict=True):
        for each in bins:
            if (other := seen.setdefault(each, row)) is not row:
                raise InputError(
                    f"{row.place}: that bin already has its terms, from {other.place}; keep one row"
                )
    return found
