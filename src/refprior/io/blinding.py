"""The options that hide or replace data: masks, a blind window, Asimov data and toys."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from refprior.engines import pseudodata
from refprior.errors import InputError
from refprior.io.cells import parse_number
from refprior.io.options import LoadOptions, as_list, is_set
from refprior.io.tables import Table
from refprior.models.counting import CountingModel
from refprior.models.names import alternatives, fitting, matching
from refprior.models.parts import template_of


def hidden(model: Any, observed: Any, options: LoadOptions) -> tuple[Any, Any]:
    """The model and its data once these options apply."""
    name = model.parameter
    if patterns := as_list(options.mask):
        model = _maskable(model, patterns).mask(*patterns)
    if is_set(options.blind_window):
        model = model.blind(*_ends(options.blind_window))
        observed = None if observed is None else model.whole_data(observed)
    return _replaced(model if model.parameter == name else model.with_parameter_name(name), observed, options)


def with_replaced_counts(table: Table, options: LoadOptions) -> Table:
    """A table of separate searches, with Asimov data or a toy in place of its counts."""
    model, observed = _replaced(table.separate(), None, options)
    return replace(table, observed=observed, notes=[*table.notes, *model.notes])


def _maskable(model: Any, patterns: list[str]) -> Any:
    """The rows that remain of a table may have no signal, which only a template model allows."""
    if isinstance(model, CountingModel):
        names = model.maskable_names
        masked = {name for pattern in patterns for name in matching(pattern, names, "row")}
        if not model.means[[name not in masked for name in names], 0].any():
            from refprior.io.adjustments import as_template

            return as_template(model)
    return model


def _ends(given: Any) -> list[float]:
    ends = given.split(",") if isinstance(given, str) else list(given)
    if len(ends) != 2:
        raise InputError(f"--blind-window is {given!r}; give its two ends, as in 120,130")
    return [parse_number(end, "--blind-window") for end in ends]


def _replaced(model: Any, observed: Any, options: LoadOptions) -> tuple[Any, Any]:
    if is_set(options.asimov):
        return pseudodata.asimov(model, *_values(model, options.asimov, "--asimov"), observed=observed)
    if is_set(options.toy):
        seed = options.toy_seed or 0
        return pseudodata.toy(model, *_values(model, options.toy, "--toy"), observed=observed, seed=seed)
    return model, observed


def _values(model: Any, given: Any, flag: str) -> tuple[float, dict[str, float]]:
    """The strength and the nuisances, from a number, a dictionary, or texts such as ``r=1,jes=0.5``."""
    if isinstance(given, Mapping):
        pairs = [(str(name), value) for name, value in given.items()]
    elif isinstance(given, str | list | tuple):
        items = (item for text in as_list(given) for item in str(text).split(","))
        pairs = [(item.rpartition("=")[0].strip(), item.rpartition("=")[2]) for item in items]
    else:
        pairs = [("", given)]
    template, nuisances = template_of(model), model.unmasked().nuisance_names
    own = [model.parameter] if model.parameter else template.spec.strength_names if template else ()
    usual = () if model.parameters_of_interest else ("r", "strength")
    aliases = ["", *own, *(name for name in usual if name not in nuisances)]
    values: dict[str, float] = {}
    for name, value in pairs:
        if name not in aliases and name not in nuisances and not fitting(name, nuisances):
            raise InputError(
                f"{flag}: {name!r} is neither the strength, which is {(*own, *aliases[1:], '')[0]!r}, nor a "
                f"nuisance; {alternatives(name, nuisances)}"
            )
        if (key := "" if name in aliases else name) in values:
            raise InputError(f"{flag}: {key or 'the strength'} is given twice; keep one")
        values[key] = parse_number(value, f"{flag} {name}".strip())
    standard = (
        dict(zip(model.nulls, model.standard_values, strict=True)) if model.parameters_of_interest else {}
    )
    return values.pop("", standard.get(model.parameter, 0.0)), values
