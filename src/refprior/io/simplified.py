"""Simplified likelihoods: a table with its covariance matrix, or a HEPData record."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.io import densities, hepdata
from refprior.io.cells import is_number
from refprior.io.files import PathLike
from refprior.io.hepdata import Table
from refprior.io.matrices import Matrix, order_of, read_matrix
from refprior.io.ranges import edges_of_labels
from refprior.io.records import Entry, Record
from refprior.io.sums import Series, added, series
from refprior.io.tables import Table as CountingTable
from refprior.models.counting import CountingModel
from refprior.models.gamma import Gamma
from refprior.models.simplified import simplified_likelihood
from refprior.models.template.model import TemplateModel
from refprior.numerics.arrays import Floats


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
    return _noted(likelihood, _position_note(Path(path).name, matrix.labels, table.labels), table.edges)


def read_hepdata(
    path: PathLike,
    columns: Mapping[str, str] | None = None,
    tables: Sequence[Table] = (),
    components: Sequence[str] = (),
    events_per: Any = None,
) -> tuple[TemplateModel, Floats | None]:
    """A simplified likelihood from a HEPData record.

    Parameters
    ----------
    columns
        Where the names leave a doubt: the variable for ``observed``, ``background``, ``signal`` or
        ``third_moment``, as ``NAME`` or ``TABLE/NAME``, and the table for ``covariance``.
    tables
        The record's tables, if they have been read already.
    components
        The variables whose sum is the background.
    events_per
        The width that the values are per, as `densities.unit_widths` takes it.
    """
    record = Record(tables or hepdata.read_record(Path(path)), columns or {}, components, str(path))
    parts, matrix, title = record.parts(), record.matrix, record.matrix_table.title
    labels = parts["background"][0].table.labels()
    read = [f"{role.replace('_', ' ')} from {' + '.join(e.name for e in own)}" for role, own in parts.items()]
    notes = [f"Read {'; '.join(read)}; the matrix from {title}.", *record.unused_notes(parts)]
    entries = [entry for own in parts.values() for entry in own]
    for table, own in ({e.table.title: e.table.labels() for e in entries} | {title: matrix.labels}).items():
        notes += _position_note(table, own, labels)
    bins = next(filter(None, (entry.bins(labels) for entry in [*parts["background"], *entries])), None)
    widths = densities.unit_widths(events_per)
    yields = {role: added([_yields(role, e, labels, notes) for e in own]) for role, own in parts.items()}
    covariance = matrix.ordered(labels)
    widths["covariance"] = _matrix_width(covariance, yields["background"], widths, path)
    scales = {part: densities.factors(str(path), bins, widths.get(part)) for part in densities.PARTS}
    covariance = covariance * np.outer(scales["covariance"], scales["covariance"])
    scales["third_moment"] = scales["covariance"] ** 3
    values = {role: own.values * scales[role] for role, own in yields.items()}
    errors = {role: own.errors * scales[role] for role, own in yields.items()}
    if widths.get("observed"):
        values["observed"] = densities.counts_of(str(path), yields["observed"].values, scales["observed"])
    events = {role: series(own.name, values[role], errors[role]) for role, own in yields.items()}
    for doubt in _density_doubts(parts, events, widths.keys(), bins):
        raise densities.refusal(str(path), doubt)
    notes += densities.conversion_notes(widths)
    names = labels and [f"bin {label}" if is_number(label) else label for label in labels]
    try:
        signal = Gamma(values["signal"], errors["signal"])
        model = _likelihood(
            signal, values["background"], errors["background"], covariance, values.get("third_moment"), names
        )
        observed = model.validate(values["observed"])
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return _noted(model, notes, edges_of_labels(labels or ())), observed


def _noted(model: TemplateModel, notes: Sequence[str], edges: Floats | None) -> TemplateModel:
    if not notes and edges is None:
        return model
    channels = [dataclasses.replace(channel, edges=edges) for channel in model.spec.channels]
    return TemplateModel(
        dataclasses.replace(model.spec, channels=channels, notes=[*notes, *model.spec.notes])
    )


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
    if len(matrix) > 1 and not errors.any() and _holds_correlations(matrix):
        raise InputError(
            f"the matrix has {matrix[0, 0]:.3g} all along its diagonal, as correlations do, but the "
            "background has no errors; add them"
        )
    return simplified_likelihood(signal, background, matrix, third_moments, names, background_errors=errors)


def _holds_correlations(matrix: Floats) -> bool:
    return any(np.allclose(np.diag(matrix), unit, rtol=1e-3) for unit in (1, 100))


def _matrix_width(
    matrix: Floats, background: Series, widths: Mapping[str, float | None], path: PathLike
) -> float | None:
    """The width that the matrix is per: the background's, where its errors can check that."""
    if _holds_correlations(matrix):
        return None
    if "covariance" not in widths and (width := widths.get("background")) and not background.errors.any():
        raise InputError(
            f"{path}: the background has no errors to show whether its matrix is a density too; add "
            f"--events-per covariance={width:g} if it is, or --events-per covariance=bin if not"
        )
    return widths.get("covariance", widths.get("background"))


def _density_doubts(
    parts: Mapping[str, Sequence[Entry]],
    events: Mapping[str, Series],
    settled: Collection[str],
    bins: densities.Bins | None,
) -> Iterator[str]:
    """``settled`` holds the parts whose unit the user gave."""
    for role in ("observed", "background", "signal"):
        for entry in () if role in settled else parts[role]:
            table, variable, _ = entry
            own = table.bins() or bins
            if doubt := densities.unit_doubt(
                variable.units, variable.name, own, role == "signal", table.description
            ):
                yield f"{entry.name} {doubt}"
    if not {"observed", "background"} <= set(settled):
        labels = parts["background"][0].table.labels()
        for possible in [bins] if bins else densities.possible_bins(labels, {}):
            yield from densities.number_doubts(
                events["observed"], events["background"], events["signal"].values, possible
            )
    if "observed" not in settled:
        yield from densities.count_doubts(events["observed"])


def _yields(role: str, entry: Entry, labels: Sequence[str] | None, notes: list[str]) -> Series:
    if (missing := np.isnan(entry.variable.numbers())).any():
        if role != "signal":
            raise InputError(
                f"{entry.variable.place(int(missing.argmax()))}: the value is marked as missing; give it"
            )
        notes.append(
            f"The signal is marked as missing in {missing.sum()} of the bins, and is taken as 0 there."
        )
    return entry.series(labels)
