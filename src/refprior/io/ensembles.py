"""Ensembles of sampled predictions, and the counts that go with them."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from refprior.errors import InputError
from refprior.io.cells import column_key
from refprior.io.column_words import STEMS, doubt, resembles_error
from refprior.io.columns import OBSERVED, REGION
from refprior.io.files import PathLike
from refprior.io.grids import Grid
from refprior.io.quantities import not_negative, parse_amounts
from refprior.io.sheets import Sheet, read_sheet
from refprior.io.sums import added, series
from refprior.models.correlated import ensemble_model
from refprior.models.template.model import TemplateModel
from refprior.numerics.arrays import Floats

_PREDICTION = re.compile(rf"({'|'.join(STEMS)})(?:_(.+)|(\d+))?")
_LIKE_YIELD = re.compile(r"sig|back|bkg|eff|^[sb]\d*$")
_WEIGHTS = {"weight", "weights", "w", "probability"}


def read_ensemble(path: PathLike) -> TemplateModel:
    """Equally likely predictions, one in each row.

    The columns are ``signal`` and ``background``, or ``signal_NAME`` and ``background_NAME`` for each bin.
    For a single bin without a signal, the strength is the number of signal events.
    """
    sheet = read_sheet(path, _PREDICTION)
    found, unused = _prediction_columns(sheet)
    bins = list(found["background"])
    notes = [f"Columns not used: {', '.join(unused)}."] if unused else []
    if len(bins) == 1 and not found["signal"]:
        notes.append("No signal yield is given, so the strength is the number of signal events.")
    elif not bins or set(bins) != set(found["signal"]):
        raise InputError(
            f"{path}: the columns are {', '.join(sheet.header):.200}; "
            "give signal and background, or signal_NAME and background_NAME for each bin"
        )
    if len(sheet) < 2:
        raise InputError(f"{path}: an ensemble needs at least two rows; give one for each prediction")
    yields = {kind: [_amounts(sheet, found[kind][name]) for name in bins] for kind in found if found[kind]}
    _check_totals(sheet.source, bins, yields["background"])
    labels = None if bins == [""] else [f"bin {name}" if name.isdigit() else name for name in bins]
    model = ensemble_model(
        np.transpose(yields.get("signal", 1.0)), np.transpose(yields["background"]), labels
    )
    return (
        TemplateModel(dataclasses.replace(model.spec, notes=[*model.spec.notes, *notes])) if notes else model
    )


def ensemble_counts(model: TemplateModel, grid: Grid) -> Floats:
    """The counts that go with sampled predictions, in the order of their bins."""
    by_key = {column_key(name): name for name in grid.columns}
    observed, region = (next((by_key[k] for k in keys if k in by_key), None) for keys in (OBSERVED, REGION))
    if observed is None or grid.columns.keys() - {observed, region} - grid.without_numbers():
        raise InputError(
            f"{grid.source}: --predictions gives the yields, so give only the columns observed and region"
        )
    counts = parse_amounts(
        grid.columns[observed], lambda row: f"{grid.source}, {grid.rows[row]}", grid.decimal_mark
    )
    if region is not None:
        given = [column_key(str(cell)).removeprefix("bin_") for cell in grid.columns[region]]
        bins = model.spec.channels[0].labels or ()
        wanted = [column_key(name).removeprefix("bin_") for name in bins]
        if sorted(given) != sorted(wanted):
            raise InputError(
                f"{grid.source}: the regions must be the predictions' bins: {', '.join(bins) or 'unnamed'}"
            )
        counts = counts[[given.index(key) for key in wanted]]
    return model.validate(counts)


def _prediction_columns(sheet: Sheet) -> tuple[dict[str, dict[str, int]], list[str]]:
    found: dict[str, dict[str, int]] = {"signal": {}, "background": {}}
    unused = []
    for column, header in enumerate(sheet.header):
        key = column_key(header)
        if any(word in _WEIGHTS or resembles_error(word) for word in key.split("_")):
            raise InputError(
                f"{sheet.source}: an ensemble has no use for the column {header}; "
                "give equally likely predictions, whose spread is the error"
            )
        if named := _PREDICTION.fullmatch(key):
            if found[STEMS[named[1]]].setdefault(named[2] or named[3] or "", column) != column:
                raise InputError(f"{sheet.source}: the column {header} is given twice; keep one")
        elif key and (_LIKE_YIELD.search(key) or doubt(key, (), (), False)):
            raise InputError(f"{sheet.source}: the column {header} is unclear; name it signal or background")
        else:
            unused.append(header or f"column {column + 1}")
    return found, unused


def _check_totals(source: str, bins: Sequence[str], backgrounds: Sequence[Floats]) -> None:
    """A bin that follows the sum of all others from row to row is their total."""
    columns = [series(name, values[:1000]) for name, values in zip(bins, backgrounds, strict=True)]
    total = max(columns, key=lambda column: column.values.sum())
    rest = [column for column in columns if column is not total]
    if len(rest) > 1 and total.equals(whole := added(rest)):
        # Bins that are multiples of one prediction may add up by chance.
        share = rest[0].values.sum() / max(total.values.sum(), np.finfo(float).tiny)
        if not rest[0].equals(total._replace(values=total.values * share)):
            raise InputError(
                f"{source}: the background of {total.name} equals that of {whole.name:.200}, and a total "
                "would count its events twice; remove its columns"
            )


def _amounts(sheet: Sheet, column: int) -> Floats:
    return not_negative(sheet.numbers(column), lambda row: sheet.place(row, column))
