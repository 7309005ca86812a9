"""The general classes of Combine, as nodes of the graph."""

import math
from collections.abc import Mapping, Sequence

from refprior.io.roofit import closed_forms as forms
from refprior.io.roofit.classes import CLASSES, closed, per_bin, power_sum, simultaneous, spline, standard
from refprior.io.roofit.combine_templates import morph
from refprior.io.roofit.graph import (
    Density,
    Expression,
    Histogram,
    Interpolation,
    Node,
    Product,
    Standard,
    Variation,
)
from refprior.io.roofit.members import Converter, Members
from refprior.io.roofit.streams import Stored, items_of
from refprior.io.roofit.variables import UnsupportedError, floats
from refprior.models.formulas import Term, apply, parse_formula, product, substitute, total

_SPLINES = {"CSPLINE": "cubic", "LINEAR": "linear", "AKIMA": "akima"}


def _process_normalisation(m: Members) -> Node:
    logs = [[-log, log] for log in m.numbers("logKappa_").tolist()]
    logs += floats(m.stored["logAsymmKappa_"] or []).tolist()
    parameters = m.terms("thetaList_") + m.terms("asymmThetaList_")
    factors = [m.part(forms.log_normals(parameters, logs))] if parameters else []
    return Expression(product([m.number("nominalValue_"), *factors, *m.terms("otherFactorList_")]))


def _asymmetric_power(m: Members) -> Node:
    return Interpolation(1.0, (Variation(m["theta_"], m["kappaLow_"], m["kappaHigh_"], "combine"),))


def _spline(m: Members) -> Node:
    kind = str(m.stored["type_"])
    return spline(m["xvar_"], m.numbers("x_"), m.numbers("y_"), _SPLINES.get(kind, kind))


def _parametric_histogram(m: Members) -> Node:
    contents = list(m.terms("pars"))
    if m.stored.get("_hasMorphs"):
        parameters = m.terms("_coeffList")
        m.spend(len(contents) * len(parameters))
        rows = zip(contents, m.stored["_diffs"], m.stored["_sums"], strict=True)
        for k, (content, differences, sums) in enumerate(rows):
            factors = [content]
            for parameter, difference, both in zip(
                parameters, floats(differences), floats(sums), strict=True
            ):
                sides = (both - difference) / 2, (both + difference) / 2
                scaled, (down, up) = morph(parameter, m.number("_smoothRegion"), *sides)
                shift = m.part(Interpolation(0.0, (Variation(scaled, float(down), float(up), "polynomial"),)))
                factors.append(apply("+", 1.0, apply("/", shift, content)))
            contents[k] = product(factors)
    return Histogram(per_bin((m["x"],), (m.numbers("bins"),), tuple(contents)))


def _parametric_histogram_2d(m: Members) -> Node:
    edges = m.numbers("bins_x"), m.numbers("bins_y")
    return Histogram(per_bin((m["x"], m["y"]), edges, m.terms("pars")))


def _bernstein(m: Members) -> Node:
    m.variable("_x")
    return Standard("bernstein", m["_x"], {}, forms.limited((1.0, *m.terms("_coefList"))))


def _double_crystal_ball(m: Members) -> Node:
    x = apply("-", m["x"], m["xp"]) if "xp" in m else m["x"]
    names = "mean", "width", "alpha1", "n1", "alpha2", "n2"
    return forms.standard("double_crystal_ball", x, *(m[name] for name in names))


def _rotated_crystal_ball(m: Members) -> Node:
    """Its parameters are the width and the tail's start, turned by an angle."""
    texts = "sin(theta) * alpha + cos(theta) * width", "cos(theta) * alpha - sin(theta) * width"
    sigma, alpha = (substitute(parse_formula(text), m) for text in texts)
    return forms.standard("crystal_ball", m["x"], m["mean"], sigma, alpha, m["n"])


def _formula(text: str, m: Members, defaults: Mapping[str, float]) -> Density:
    """A formula of an object's proxies, and of the ends ``low`` and ``high`` of the variable x."""
    x = m.variable("x")
    return Density(substitute(parse_formula(text), {"low": x.low, "high": x.high, **defaults, **m}))


def _two_exponentials(m: Members) -> Node:
    unit = "({0} == 0 ? 1 / (high - low) : {0} * exp({0} * (x - low)) / (exp({0} * (high - low)) - 1))"
    return _formula(f"f * {unit.format('a1')} + (1 - f) * {unit.format('a2')}", m, {})


def _modified_z_peak(m: Members) -> Node:
    coefficients = forms.limited(m.terms("bernCoef"))
    text = "exp(a*x + b*x^2) / ((x^2 - m^2)^c + (w*m)^c)"
    peak = _formula(text, m, {"b": 0.0, "c": 2.0, "m": 91.2, "w": 2.5}).term
    t, degree = _formula("(x - low) / (high - low)", m, {}).term, len(coefficients)

    def basis(k: int) -> Term:
        return apply("*", apply("pow", t, float(degree - k)), apply("pow", apply("-", 1.0, t), float(k)))

    weights = (product([(degree + 1.0) * math.comb(degree, k), basis(k)]) for k in range(degree))
    terms = (apply("*", c, apply("-", w, basis(degree))) for c, w in zip(coefficients, weights, strict=True))
    return Density(apply("*", peak, total([1.0, *terms])))


def _simultaneous(m: Members) -> Node:
    pdf = simultaneous(m)
    masks: Sequence[Stored] = items_of(m.stored.get("_channelMasks") or [])
    if masked := [mask.name for mask in masks if mask["_value"]]:
        raise UnsupportedError(f"{masked[0]} masks a channel; read the datacard instead, and mask it by name")
    constraints = m.names("_extraConstraints") if m.stored.get("_extraConstraints") is not None else ()
    return Product((m.part(pdf), *constraints)) if constraints else pdf


def _simple_product(m: Members) -> Node:
    if m.numbers("_pdfSettings").any():
        raise UnsupportedError("it has conditional factors; give it as a RooProdPdf")
    return Product(m.names("_pdfList"))


COMBINE_CLASSES: Mapping[str, Converter] = {
    "ProcessNormalization": _process_normalisation,
    "AsymPow": _asymmetric_power,
    "RooCheapProduct": lambda m: Expression(product([m.number("offset_"), *m.terms("terms_")])),
    "RooSpline1D": _spline,
    "RooParametricHist": _parametric_histogram,
    "RooParametricHist2D": _parametric_histogram_2d,
    **{f"RooBernsteinFast<{degree}>": _bernstein for degree in range(1, 8)},
    "RooDoubleCB": _double_crystal_ball,
    "RooDoubleCBFast": _double_crystal_ball,
    "RooCB": _rotated_crystal_ball,
    "RooRelBW": closed("relativistic"),
    "RooFermi": closed("threshold"),
    "GaussExp": closed("gauss_exp"),
    # RooPowerSum had this name for a while.
    "RooPower": lambda m: closed("power")(m) if "x" in m else power_sum(m),
    "RooSumTwoExpPdf": _two_exponentials,
    "RooModZPdf": _modified_z_peak,
    "SimpleGaussianConstraint": standard("gaussian", "x", "mean", "sigma"),
    "SimplePoissonConstraint": CLASSES["RooPoisson"],
    "SimpleProdPdf": _simple_product,
    "RooSimultaneousOpt": _simultaneous,
}
