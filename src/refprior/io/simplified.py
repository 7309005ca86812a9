"""Simplified likelihoods: a table with its covariance matrix, or a HEPData record."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from refprior.errors import InputError
from refprior.io import hepdata
from refprior.io.cells import column_key, is_number
from refprior.io.files import PathLike
from refprior.io.hepdata import Table, Variable
from refprior.io.matrices import Matrix, order_of, read_matrix
from refprior.io.tables import Table as CountingTable
from refprior.models.counting import CountingModel
from refprior.models.gamma import Gamma
from refprior.models.simplified import simplified_likelihood
from refprior.models.template.model import TemplateModel
from refprior.numerics.arrays import Floats

# The words that show what a variable is, the most telling first.
_ROLES = {
    "observed": (r"data|observed|obs|observations?",),
    "background": (
        r"m_?1|first_moments?",
        r"total_(\w+_)?(backgrounds?|bkg|sm)",
        r"backgrounds?|bkg|prediction",
    ),
    "signal": (r"signals?",),
    "third_moment": (r"m_?3|third_moments?",),
}
_MATRIX_WORDS = (r"covariances?|second_moments?|m_?2", r"correlations?")
_MOST_CHOICES_SHOWN = 12
# Densities and cross sections. "Events / 10 GeV" is the content of a bin of that width.
_NO_COUNTS = re.compile(
    r"/\s*[mgt]ev|[mgt]ev[\s$^*{(]*-1|(?<![a-z/])[afpn]b(?![a-z])(?![\s$^*{(}]*-1)", re.IGNORECASE
)


def read_covariance(path: PathLike) -> Matrix:
    """A square matrix from delimited text or a HEPData table."""
    in_hepdata = Path(path).suffix.lower() in (".yaml", ".yml", ".json")
    return hepdata.read_table(path).matrix() if in_hepdata else read_matrix(path)


def with_covariance(model: CountingModel, tables: Sequence[CountingTable], path: PathLike) -> TemplateModel:
    """The simplified likelihood of one table and the covariance matrix of its backgrounds."""
    if len(tables) > 1 or len(model.backgrounds) > 1:
        raise InputError("--covariance needs exactly one table, with the whole background in one column")
    (table,), (background,) = tables, model.backgrounds.values()
    matrix = read_covariance(path)
    covariance = matrix.ordered(table.labels)
    try:
        likelihood = _likelihood(
            model.signal, background.mean, background.sd, covariance, table.third_moments, model.labels
        )
    except InputError as error:
        raise InputError(f"{path} with {table.source}: {error}") from None
    return _noted(likelihood, _position_note(Path(path).name, matrix.labels, table.labels))


def read_hepdata(
    path: PathLike, columns: Mapping[str, str] | None = None, tables: Sequence[Table] = ()
) -> tuple[TemplateModel, Floats | None]:
    """A simplified likelihood from a HEPData record.

    Parameters
    ----------
    columns
        Where the names leave a doubt: the variable for ``observed``, ``background``, ``signal`` or
        ``third_moment``, as ``NAME`` or ``TABLE/NAME``, and the table for ``covariance``.
    tables
        The record's tables, if they have been read already.
    """
    chosen = {role: str(name) for role, name in (columns or {}).items()}
    for role in chosen.keys() - {*_ROLES, "covariance"}:
        raise InputError(
            f"{role!r} is no part of a simplified likelihood; choose among {', '.join(_ROLES)}, covariance"
        )
    matrix_table, matrix, pool = _contents(tables or hepdata.read_record(Path(path)), chosen, path)
    parts = {role: pair for role in _ROLES if (pair := _variable(role, pool, chosen.get(role), path))}
    labels = parts["background"][0].labels()
    read = [f"{role.replace('_', ' ')} from {t.title}/{v.name}" for role, (t, v) in parts.items()]
    notes = [f"Read {'; '.join(read)}; the matrix from {matrix_table.title}."]
    labelled = {t.title: t.labels() for t, _ in parts.values()} | {matrix_table.title: matrix.labels}
    for title, own in labelled.items():
        notes += _position_note(title, own, labels)
    values, errors = {}, {}
    for role, (table, variable) in parts.items():
        order = order_of(table.labels(), labels, table.source) or list(range(len(variable.cells)))
        values[role] = _yields(role, variable, notes)[order]
        if role in ("signal", "background"):
            errors[role] = variable.errors()[order]
    names = labels and [f"bin {label}" if is_number(label) else label for label in labels]
    covariance = matrix.ordered(labels)
    try:
        signal = Gamma(values["signal"], errors["signal"])
        model = _likelihood(
            signal, values["background"], errors["background"], covariance, values.get("third_moment"), names
        )
        observed = model.validate(values["observed"])
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return _noted(model, notes), observed


def _noted(model: TemplateModel, notes: Sequence[str]) -> TemplateModel:
    if not notes:
        return model
    return TemplateModel(dataclasses.replace(model.spec, notes=[*notes, *model.spec.notes]))


def signal_variables(
    tables: Sequence[Table], columns: Mapping[str, str], path: PathLike
) -> dict[str, tuple[Table, Variable, bool]]:
    """By ``TABLE/NAME``, each variable that has no other part, and whether it is named as a signal."""
    pool = _contents(tables, columns, path)[2]
    taken = [_variable(role, pool, columns.get(role), path) for role in _ROLES if role != "signal"]
    named = {id(variable) for _, variable in _named_for("signal", pool)}
    found = {}
    for table, variable in pool:
        if not any(pair and pair[1] is variable for pair in taken):
            if (name := f"{table.title}/{variable.name}") in found:
                raise InputError(f"{path}: two variables are named {name}; give each its own qualifiers")
            found[name] = table, variable, id(variable) in named
    return found


def _contents(
    tables: Sequence[Table], chosen: Mapping[str, str], path: PathLike
) -> tuple[Table, Matrix, list[tuple[Table, Variable]]]:
    """The matrix with its table, and the other variables of its size."""
    own = _matrix_table(tables, chosen.get("covariance"), path)
    matrix = own.matrix()
    pairs = ((table, variable) for table in tables if table is not own for variable in table.dependent)
    return own, matrix, [pair for pair in pairs if len(pair[1].cells) == len(matrix.values)]


def _position_note(title: str, own: Sequence[str] | None, labels: Sequence[str] | None) -> list[str]:
    if not own or not labels or list(own) == list(labels) or order_of(own, labels, title):
        return []
    return [
        f"{title} labels its bins unlike the background, so they are matched in their order: "
        f"{own[0]} is taken for {labels[0]}, and {own[-1]} for {labels[-1]}."
    ]


def _likelihood(
    signal: Gamma,
    background: Floats,
    errors: Floats,
    matrix: Floats,
    third_moments: Floats | None,
    names: Sequence[str] | None,
) -> TemplateModel:
    for unit in (1, 100):
        if len(matrix) > 1 and not errors.any() and np.allclose(np.diag(matrix), unit, rtol=1e-3):
            raise InputError(
                f"the matrix has {unit} all along its diagonal, as correlations do, but the background has "
                "no errors; add them"
            )
    return simplified_likelihood(signal, background, matrix, third_moments, names, background_errors=errors)


def _yields(role: str, variable: Variable, notes: list[str]) -> Floats:
    if role != "third_moment" and _NO_COUNTS.search(f"{variable.units} {variable.header}"):
        raise InputError(
            f"{variable.source}: {variable.name} {variable.units} is a density or a cross section, but the "
            f"{role} must be the events in each bin; choose another variable with --column {role}=NAME"
        )
    values = variable.numbers()
    if (missing := np.isnan(values)).any():
        if role != "signal":
            raise InputError(
                f"{variable.place(int(missing.argmax()))}: the value is marked as missing; give it"
            )
        notes.append(
            f"The signal is marked as missing in {missing.sum()} of the bins, and is taken as 0 there."
        )
    return np.nan_to_num(values)


def _mentions(words: str, text: str) -> bool:
    return re.search(rf"(^|_)({words})(_|$)", column_key(text)) is not None


def _choices(names: Sequence[str]) -> str:
    return "; ".join(names[:_MOST_CHOICES_SHOWN]) + "; ..." * (len(names) > _MOST_CHOICES_SHOWN) or "none"


def _matrix_table(tables: Sequence[Table], chosen: str | None, path: PathLike) -> Table:
    if chosen is not None:
        found = [
            t for t in tables if column_key(chosen) in (column_key(t.title), column_key(Path(t.source).name))
        ]
    else:
        named = [(t, " ".join([t.title, *(v.header for v in t.dependent[:1])])) for t in tables]
        described = [(t, t.description) for t in tables if t.holds_pairs() or t.is_square()]
        tiers = (
            [t for t, text in texts if _mentions(w, text)]
            for texts in (named, described)
            for w in _MATRIX_WORDS
        )
        found = next(filter(None, tiers), [])
    if len(found) != 1:
        raise InputError(
            f"{path}: {'several tables' if found else 'no table'} can be the covariance matrix; "
            "choose one with --column covariance=TABLE, among: "
            f"{_choices([t.title for t in found or tables])}"
        )
    return found[0]


def _variable(
    role: str, pool: Sequence[tuple[Table, Variable]], chosen: str | None, path: PathLike
) -> tuple[Table, Variable] | None:
    if chosen is not None:
        # Exactly first: signs and points may be all that tells two signals apart.
        tiers = [
            [p for p in pool if key(chosen) in map(key, forms(*p))]
            for forms in (_whole_names, _qualifier_names)
            for key in (str.strip, column_key)
        ]
    else:
        tiers = [_named_for(role, pool)]
    found = next(filter(None, tiers), [])
    if len(found) == 1 or (not found and chosen is None and role == "third_moment"):
        return next(iter(found), None)
    raise InputError(
        f"{path}: {'several variables' if found else 'no variable'} of the matrix's size can be the {role}; "
        f"choose one with --column {role}=NAME, among: "
        f"{_choices([f'{t.title}/{v.name}' for t, v in found or pool])}"
    )


def _named_for(role: str, pool: Sequence[tuple[Table, Variable]]) -> list[tuple[Table, Variable]]:
    others = [words[0 if other != "background" else -1] for other, words in _ROLES.items() if other != role]
    plain = [p for p in pool if role == "third_moment" or not any(_mentions(w, p[1].name) for w in others)]
    return next(filter(None, ([p for p in plain if _mentions(w, p[1].name)] for w in _ROLES[role])), [])


def _whole_names(table: Table, variable: Variable) -> list[str]:
    name = variable.name
    return [f"{table.title}/{name}", name, variable.header, name.removeprefix(variable.header)]


def _qualifier_names(_: Table, variable: Variable) -> list[str]:
    return [form for _, value, units in variable.qualifiers for form in (value, f"{value} {units}")]
