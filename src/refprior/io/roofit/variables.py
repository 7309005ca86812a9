"""RooFit's stored variables, categories and data sets."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from refprior.io.roofit.graph import Category, Data, Variable
from refprior.io.roofit.streams import BYTES_PER_VALUE, DamageError, Stored, items_of
from refprior.numerics.arrays import Floats

MOST_BINS = 10_000_000
MOST_CELLS = 100_000_000

# ROOT before 6.26 wrote this for an open end.
_INFINITY = 1e30
_LEAVES = {"TLeafD": ">f8", "TLeafF": ">f4", "TLeafI": ">i4"}


class UnsupportedError(Exception):
    """A sound object that uses something which can't be read."""


def floats(values: Any) -> Floats:
    """A stored array of finite numbers."""
    if not isinstance(values, np.ndarray | list) or not np.isfinite(array := np.array(values, float)).all():
        raise DamageError("it holds a value that is not a finite number")
    return array


def flags_of(stored: Stored) -> frozenset[str]:
    """A node's attributes."""
    return frozenset(map(str, stored["_boolAttrib"] or ()))


def variable_of(stored: Stored) -> Variable:
    """A RooRealVar."""
    low, high, bins, edges = _binning(stored["_binning"])
    if math.isnan(value := float(stored["_value"])):
        raise DamageError("its value is not a number")
    error = float(stored["_error"])
    return Variable(
        value, low, high, "Constant" in flags_of(stored), bins, edges, error if error > 0 else 0.0
    )


def named_binning(variable: Stored, name: str) -> tuple[float, float, int] | None:
    """The ends and the number of bins of a variable's named range, if it has it."""
    stored = variable["_sharedProp"]["_altBinning"] or []
    binnings = dict(stored) if isinstance(stored, list) else {each.name: each for each in items_of(stored)}
    return _binning(binnings[name])[:3] if name in binnings else None


def _binning(binning: Stored) -> tuple[float, float, int, Floats | None]:
    edges = None
    if binning.class_name == "RooRangeBinning":
        (low, high), bins = binning["_range"], 1
    elif binning.class_name in ("RooUniformBinning", "RooBinning"):
        low, high, bins = binning["_xlo"], binning["_xhi"], int(binning["_nbins"])
    else:
        raise UnsupportedError(f"its range is a {binning.class_name}; give it fixed ends")
    low, high = (float(end) if abs(end) < _INFINITY else end * math.inf for end in (low, high))
    if binning.class_name == "RooBinning":
        boundaries = np.array(binning["_boundaries"], float)
        edges = np.unique([low, *boundaries[(low < boundaries) & (boundaries < high)], high])
        bins = len(edges) - 1
    if not (low <= high and 0 <= bins <= MOST_BINS):
        raise DamageError(f"a range is empty, or has more than {MOST_BINS:,} bins")
    return low, high, bins, edges


def edges_of(variable: Variable) -> Floats:
    """The edges of a variable's bins."""
    if not (variable.bins and 0 < variable.high - variable.low < math.inf):
        raise DamageError("a histogram's axis has no finite range")
    return variable.bin_edges()


def category_of(stored: Stored) -> Category:
    """A RooCategory."""
    if (types := stored.get("_types")) is not None:
        states = {_label(state): int(state["_value"]) for state in items_of(types)}
        value = stored["_value"]["_value"]
    else:
        states = {str(name): int(number) for name, number in stored["_stateNames"] or ()}
        value = stored["_currentIndex"]
    return Category(states, int(value), "Constant" in flags_of(stored))


def _label(state: Stored) -> str:
    return bytes(state["_label"]).partition(b"\0")[0].decode(errors="replace")


def histogram_of(stored: Stored) -> tuple[dict[str, Floats], Floats]:
    """The edges of a RooDataHist by variable, and its contents with an axis for each."""
    variables = items_of(stored["_vars"])
    if not all(each.class_name == "RooRealVar" for each in variables):
        raise UnsupportedError("its histogram has a category for an axis; use a RooSimultaneous")
    axes, contents = {each.name: variable_of(each) for each in variables}, floats(stored["_wgt"])
    # Any number of functions may share one histogram, and each gets a copy.
    stored.stream.spend(4 * contents.nbytes // BYTES_PER_VALUE)
    if math.prod(shape := [axis.bins for axis in axes.values()]) != contents.size:
        raise DamageError("a histogram's contents do not fill its bins")
    return {name: edges_of(axis) for name, axis in axes.items()}, contents.reshape(shape)


def data_of(stored: Stored) -> Data:
    """A RooDataSet or RooDataHist."""
    if stored.class_name not in ("RooDataSet", "RooDataHist"):
        raise UnsupportedError(f"it is a {stored.class_name}; give a RooDataSet or a RooDataHist")
    variables = items_of(stored["_vars"])
    given = items_of(stored.get("_globalObservables") or [])
    global_observables = {each.name: variable_of(each).value for each in given}
    columns, weights = _rows(stored["_dstore"], nested=False)
    # A store may also hold its weights, and values that a fit cached.
    columns = {each.name: columns[each.name] for each in variables if each.name in columns}
    if stored.class_name == "RooDataSet":
        return Data(columns, weights, None, global_observables)
    weights, variances = floats(stored["_wgt"]), floats(stored["_sumw2"])
    axes = {each.name: variable_of(each) for each in variables if each.class_name == "RooRealVar"}
    if math.prod(axis.bins for axis in axes.values()) > _rows_in({**columns, "": weights}):
        raise DamageError("a histogram's contents do not fill its bins")
    edges = {name: edges_of(axis) for name, axis in axes.items()}
    return Data(columns, weights, edges, global_observables, variances if variances.size else None)


def _rows(store: Stored, nested: bool) -> tuple[Mapping[str, Floats], Floats | None]:
    """A store's columns, and its weights."""
    if store.class_name == "RooCompositeDataStore" and not nested:
        parts = ((state, Data(*_rows(part, nested=True))) for state, part in store["_dataMap"])
        return end_to_end(parts, store["_indexCat"].name)[:2]
    if store.class_name == "RooVectorDataStore":
        reals = items_of(store["_realStoreList"]) + items_of(store["_realfStoreList"])
        stored = {each["_nativeReal"].name: each["_vec"] for each in reals}
        for each in items_of(store["_catStoreList"]):
            states = each["_vec"]
            stored[each["_cat"].name] = [s["_value"] for s in states] if isinstance(states, list) else states
    elif store.class_name == "RooTreeDataStore":
        stored = _branches(store["_tree"])
    else:
        raise UnsupportedError(f"its rows are in a {store.class_name}; call convertToVectorStore first")
    _check_cells(sum(map(len, stored.values())))
    columns = {name: floats(values) for name, values in stored.items()}
    _rows_in(columns)
    return columns, None if store["_wgtVar"] is None else columns.pop(store["_wgtVar"].name)


def end_to_end(parts: Iterable[tuple[int, Data]], category: str) -> Data:
    """One data set of those for each state. A variable is NaN in the parts that don't have it."""
    states, sets, sizes, names, rows = [], [], [], dict[str, None](), 0
    for state, part in parts:
        states.append(float(state))
        sets.append(part)
        sizes.append(_rows_in(part.columns))
        names |= dict.fromkeys(part.columns)
        _check_cells((rows := rows + sizes[-1] + 1) * len(names))

    def column(pieces: list[Floats | None], absent: float) -> Floats:
        filled = (np.full(n, absent) if p is None else p for p, n in zip(pieces, sizes, strict=True))
        return np.concatenate([[], *filled])

    columns = {name: column([part.columns.get(name) for part in sets], math.nan) for name in names}
    columns[category] = np.repeat(states, sizes)
    weights = [part.weights for part in sets]
    return Data(columns, None if all(own is None for own in weights) else column(weights, 1.0))


def _branches(tree: Stored | None) -> dict[str, Any]:
    remedy = "its rows are in a tree outside the workspace; call convertToVectorStore before importing it"
    if tree is None:
        raise UnsupportedError(remedy)
    columns, cells = {}, 0
    for branch in items_of(tree["fBranches"]):
        if kind := _LEAVES.get(items_of(branch["fLeaves"])[0].class_name):
            baskets = [basket["content"] for basket in branch["fBaskets"]["items"] if basket is not None]
            _check_cells(cells := cells + sum(map(len, baskets)) // 4)
            values = np.frombuffer(b"".join(baskets), kind)
            if len(values) != tree["fEntries"]:
                raise UnsupportedError(remedy)
            columns[branch.name.removesuffix("_idx") if kind == ">i4" else branch.name] = values
    return columns


def _rows_in(columns: Mapping[str, Floats]) -> int:
    if len(sizes := set(map(len, columns.values()))) > 1:
        raise DamageError("its columns differ in length")
    return sizes.pop() if sizes else 0


def _check_cells(cells: int) -> None:
    if cells > MOST_CELLS:
        raise UnsupportedError(f"it holds more than {MOST_CELLS:,} values, which is the limit; bin it")
