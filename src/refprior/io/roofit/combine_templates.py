"""The classes that text2workspace makes of a datacard's histograms."""

from collections.abc import Mapping, Sequence

import numpy as np

from refprior.io.roofit import closed_forms as forms
from refprior.io.roofit.classes import CLASSES
from refprior.io.roofit.graph import (
    Density,
    Expression,
    Interpolation,
    Lookup,
    Node,
    PerBin,
    Product,
    Variable,
    Variation,
)
from refprior.io.roofit.lowering import as_term
from refprior.io.roofit.members import Converter, Members
from refprior.io.roofit.streams import DamageError, Stored, items_of
from refprior.io.roofit.variables import UnsupportedError, flags_of, floats, variable_of
from refprior.models.formulas import Term, apply, product, total
from refprior.numerics.arrays import Floats

_LEAST_DENSITY = 1e-9
# The kinds of autoMCStats parameter: one for a bin, or a factor or a shift for one process in it.
_POOLED, _FACTOR, _SHIFT = 1, 2, 3
_DATACARD = "read the datacard instead"


def morph(
    parameter: Term, width: float, down: Floats | float, up: Floats | float
) -> tuple[Term, list[Floats]]:
    """A morph that is joined within ±``width``, as the parameter and shifts of one joined within ±1."""
    if not 0 < width <= 1e3:
        raise UnsupportedError(f"its variations are joined within ±{width:g}; give a positive width")
    return apply("/", parameter, width), [np.multiply(width, down), np.multiply(width, up)]


def _contents(template: Stored) -> Floats:
    """A FastTemplate. Only its first bins may be in use."""
    template.stream.spend(len(template["values_"]))
    return floats(template["values_"])[: template["size_"]]


def _edges(histogram: Stored) -> Floats:
    edges = floats(histogram["binEdges_"])[: (size := len(_contents(histogram))) + 1]
    if not 0 < size == len(edges) - 1 or (np.diff(edges) <= 0).any():
        raise DamageError("its template does not fill its bins")
    return edges


def _lookup(m: Members, x: Term, edges: Floats, values: Floats) -> str:
    if len(values) < len(edges) - 1:
        raise DamageError("its templates differ in length")
    return m.part(Lookup((x,), (edges,), values[: len(edges) - 1]))


def _morphed_pdf(m: Members) -> Node:
    x, edges, logarithmic = m["_x"], _edges(m.stored["_cacheNominal"]), m.number("_smoothAlgo") < 0
    nominal = _contents(m.stored["_cacheNominalLog" if logarithmic else "_cacheNominal"])
    variations = []
    for parameter, stored in zip(m.terms("_coefList"), items_of(m.stored["_morphs"] or []), strict=True):
        both, difference = _contents(stored["sum"]), _contents(stored["diff"])
        t, shifts = morph(
            parameter, m.number("_smoothRegion"), (both - difference) / 2, (both + difference) / 2
        )
        down, up = (_lookup(m, x, edges, nominal + shift) for shift in shifts)
        variations.append(Variation(t, down, up, "polynomial"))
    morphed = m.part(Interpolation(_lookup(m, x, edges, nominal), tuple(variations)))
    shape = apply("exp", morphed) if logarithmic else apply("max", morphed, _LEAST_DENSITY)
    return Density(apply("*", _lookup(m, x, edges, np.ones_like(nominal)), shape))


def _morphed_function(m: Members) -> Node:
    external = m.stored.get("external_morph_")
    if m.terms("hmorphs_") or m.stored["rebin_"] or (external is not None and items_of(external)):
        raise UnsupportedError(f"it is rebinned, or morphed by more than its variations; {_DATACARD}")
    x, edges, logarithmic = m["x_"], _edges(m.stored["cache_"]), bool(m.stored["vtype_"])
    nominal, *sides = (_contents(each)[: len(edges) - 1] for each in items_of(m.stored["storage_"]))
    moves = [
        np.where((side > 0) & (nominal > 0), np.log(side / nominal), 0.0) if logarithmic else side - nominal
        for side in sides
    ]
    pairs = zip(m.terms("vmorphs_"), moves[::2], moves[1::2], strict=True)
    morphs = [morph(parameter, m.number("vsmooth_par_"), down, up) for parameter, down, up in pairs]
    if not logarithmic:
        variations = tuple(
            Variation(
                t, _lookup(m, x, edges, nominal + down), _lookup(m, x, edges, nominal + up), "polynomial"
            )
            for t, (down, up) in morphs
        )
        return Interpolation(_lookup(m, x, edges, nominal), variations, floor=True)
    # The logarithms are morphed, and the total is kept.
    contents = []
    for k, content in enumerate(np.maximum(nominal, 0).tolist()):
        shifts = tuple(Variation(t, float(down[k]), float(up[k]), "polynomial") for t, (down, up) in morphs)
        contents.append(apply("*", content, apply("exp", as_term(Interpolation(0.0, shifts)))))
    scale = m.part(Expression(apply("/", float(nominal.sum()), total(contents)))) if any(contents) else 0.0
    return Expression(apply("*", scale, m.part(PerBin((x,), (edges,), tuple(contents)))))


def _real_sum(m: Members) -> Node:
    functions = items_of(m.stored["_funcList"])
    if [each.class_name for each in functions] != ["CMSHistErrorPropagator"]:
        return CLASSES["RooRealSumPdf"](m)
    (weight,) = items_of(m.stored["_coefList"])
    if not (variable := variable_of(weight)).constant or variable.value != 1:
        raise UnsupportedError(f"its templates have a coefficient other than 1; {_DATACARD}")
    summands, constraints = _with_statistics(m.of(functions[0]))
    density = Density(total(summands), extended=True, clipped=True)
    return Product((m.part(density), *constraints)) if constraints else density


def _with_statistics(m: Members) -> tuple[list[Term], list[str]]:
    """The summands of a CMSHistErrorPropagator, and the constraints of the parameters that this adds.

    The width of a pooled error depends on the strength. Each signal's share gets a unit normal of its own
    instead: the sum has the same distribution, and the counts stay linear in the strength.
    """
    functions, weights = items_of(m.stored["funcs_"]), m.terms("coeffs_")
    x, edges = m["x_"], _edges(functions[0]["cache_"])
    errors = [_contents(each["binerrors_"]).tolist() for each in functions]
    parameters, constraints = iter(m.terms("binpars_")), list[str]()
    m.spend(len(functions) * len(edges))
    factors: list[list[Term]] = [[1.0] * (len(edges) - 1) for _ in functions]
    shifts: list[list[Term]] = [[0.0] * (len(edges) - 1) for _ in functions]
    pooled: list[Term] = [0.0] * (len(edges) - 1)
    signals = ["combine.signal" in flags_of(each) for each in functions]
    for k, kinds in enumerate(m.stored["bintypes_"] or ()):
        m.spend(len(kinds))
        for i, kind in enumerate(kinds.tolist()):
            parameter = next(parameters, None) if kind in (_POOLED, _FACTOR, _SHIFT) else 0.0
            if parameter is None:
                raise DamageError("its bins lack parameters")
            if kind == _FACTOR:
                factors[i][k] = parameter
            elif kind == _SHIFT:
                shifts[i][k] = apply("*", parameter, errors[i][k])
            elif kind == _POOLED:
                widths = [
                    apply("*", w, e[k]) for w, e, s in zip(weights, errors, signals, strict=True) if not s
                ]
                pooled[k] = apply("*", parameter, apply("sqrt", total(apply("*", w, w) for w in widths)))
                for j in (j for j, signal in enumerate(signals) if signal and errors[j][k]):
                    own = m.part(Variable(0.0, -7.0, 7.0), f"{parameter}_signal{j}")
                    constraints.append(m.part(forms.standard("gaussian", own, 0.0, 1.0)))
                    shifts[j][k] = apply("*", own, errors[j][k])

    def by_bin(terms: Sequence[Term], neutral: float) -> Term:
        return neutral if all(t == neutral for t in terms) else m.part(PerBin((x,), (edges,), tuple(terms)))

    summands = [by_bin(pooled, 0.0)]
    for function, weight, factor, shift in zip(functions, weights, factors, shifts, strict=True):
        summands += [
            product([function.name, weight, by_bin(factor, 1.0)]),
            apply("*", weight, by_bin(shift, 0.0)),
        ]
    return summands, constraints


TEMPLATE_CLASSES: Mapping[str, Converter] = {
    "FastVerticalInterpHistPdf2": _morphed_pdf,
    "CMSHistFunc": _morphed_function,
    "RooRealSumPdf": _real_sum,
}
