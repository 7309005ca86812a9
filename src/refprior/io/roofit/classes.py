"""The classes of RooFit and HistFactory, as nodes of the graph."""

import functools
from collections.abc import Mapping

import numpy as np

from refprior.io.roofit import closed_forms as forms
from refprior.io.roofit.graph import (
    Alternatives,
    Convolution,
    Density,
    Expression,
    Extended,
    Histogram,
    Lookup,
    Node,
    PerBin,
    Product,
    Simultaneous,
    Spline,
    Standard,
    Sum,
    Uniform,
)
from refprior.io.roofit.members import Converter, Members, constant_of
from refprior.io.roofit.streams import DamageError, Stored, items_of
from refprior.io.roofit.variables import (
    UnsupportedError,
    category_of,
    floats,
    histogram_of,
    named_binning,
    variable_of,
)
from refprior.models.formulas import Term, apply, product, total
from refprior.numerics.arrays import Floats

# From this version of ROOT on, PiecewiseInterpolation's code 5 means what it does today.
_PRESENT_CODES = 63200


def standard(family: str, *proxies: str) -> Converter:
    """The converter of a class whose proxies are x and the family's parameters."""
    return lambda m: forms.standard(family, *(m[proxy] for proxy in proxies))


def closed(form: str, spelling: str = "{}") -> Converter:
    """The converter of a class whose members are a formula's arguments, spelt like this."""

    def convert(m: Members) -> Node:
        members = {name: spelling.format(name) for name in forms.arguments_of(form)}
        return forms.closed_form(
            form, {n: m[own] if own in m else m.number(own) for n, own in members.items()}
        )

    return convert


def _poisson(m: Members) -> Node:
    return forms.standard("poisson", m["x"], m["mean"])._replace(rounded=not m.stored.get("_noRounding"))


def _exponential(m: Members) -> Node:
    sign = -1.0 if m.stored.get("_negateCoefficient") else 1.0
    return forms.standard("exponential", m["x"], apply("*", sign, m["c"]))


def _lognormal(m: Members) -> Node:
    median, kappa = m["m0"], m["k"]
    if m.stored.get("_useStandardParametrization"):
        median, kappa = apply("exp", median), apply("exp", kappa)
    return forms.standard("lognormal", m["x"], median, kappa)


def _crystal_ball(m: Members) -> Node:
    if "alphaR_" in m:
        return forms.two_tails({name: m[f"{name}_"] for name in forms.arguments_of("crystal_ball")})
    # A single tail, which is on the right if alpha is negative.
    return forms.standard(
        "crystal_ball", m["x_"], m["x0_"], apply("abs", m["sigmaL_"]), m["alphaL_"], m["nL_"]
    )


def _series(family: str, m: Members) -> Node:
    m.require_full_range("_refRangeName", "its polynomials are defined on")
    m.variable("_x")
    return Standard(family, m["_x"], {}, forms.limited(m.terms("_coefList")))


def _polynomial(m: Members) -> Term:
    return forms.polynomial(m["_x"], m.terms("_coefList"), int(m.number("_lowestOrder")))


def _polynomial_pdf(m: Members) -> Node:
    return Density(apply("+", float(m.number("_lowestOrder") > 0), _polynomial(m)))


def power_sum(m: Members) -> Node:
    """A RooPowerSum."""
    return forms.power_sum(m["_x"], m.terms("_coefList"), m.terms("_expList"))


def _kernel_estimate(m: Members) -> Node:
    table = m.numbers("_lookupTable")
    knots = m.number("_lo") + m.number("_binWidth") * np.arange(len(table))
    return Density(apply("max", m.part(spline(m["_x"], knots, table, "linear")), 0.0))


def spline(x: Term, knots: Floats, values: Floats, kind: str) -> Spline:
    """A curve through points that are in order."""
    if kind not in ("linear", "cubic", "akima"):
        raise UnsupportedError(f"its interpolation is {kind!r}; give a linear, cubic or Akima spline")
    if not 2 <= len(knots) == len(values) or (np.diff(knots) <= 0).any():
        raise DamageError("its points are too few, or not in order")
    if np.diff(knots).min() < 1e-50 or max(np.abs(knots).max(), np.abs(values).max()) > 1e50:
        raise DamageError("its points are too close together, or too large")
    return Spline(x, knots, values, kind)  # type: ignore[arg-type]


def _multivariate_gaussian(m: Members) -> Node:
    return forms.multivariate_normal(m.terms("_x"), m.terms("_mu"), floats(m.stored["_covI"]["upper"]))


def _formula(m: Members) -> Term:
    arguments = list(zip(m.names("_actualVars"), m.terms("_actualVars"), strict=True))
    return forms.formula_of(m.stored["_formExpr"], arguments)


def _addition(m: Members) -> Node:
    if m.stored.get("_set") is not None:
        return Expression(total(m.terms("_set")))
    first, second = m.terms("_set1"), m.terms("_set2")
    return Expression(total(map(product, zip(first, second, strict=True)) if second else first))


def _recursive_fraction(m: Members) -> Node:
    first, *rest = m.terms("_list")
    return Expression(product([first, *(apply("-", 1.0, each) for each in rest)]))


def _real_sum(m: Members) -> Term:
    term = forms.weighted_sum(m.terms("_funcList"), m.terms("_coefList"))
    return apply("max", term, 0.0) if m.stored.get("_doFloor") else term


def _lookup(m: Members, arguments: str) -> Lookup:
    edges, contents = histogram_of(m.stored["_dataHist"])
    # The function's own arguments stand for the histogram's variables, in the order of this list.
    names = m.names("_histObsList") if m.stored.get("_histObsList") is not None else ()
    terms = dict(zip(names or m.names(arguments), m.terms(arguments), strict=True))
    order = int(m.number("_intOrder"))
    if order and (m.stored["_cdfBoundaries"] or len(edges) > 1 or not 0 < order < 10):
        raise UnsupportedError(
            "only a plain histogram of one variable can be interpolated; set its order to 0"
        )
    return Lookup(tuple(terms[name] for name in edges), tuple(edges.values()), contents, order)


def _volumes(lookup: Lookup) -> Floats:
    return np.asarray(functools.reduce(np.multiply.outer, map(np.diff, lookup.edges)))


def _histogram_pdf(m: Members) -> Node:
    lookup = _lookup(m, "_pdfObsList" if m.stored.get("_pdfObsList") is not None else "_depList")
    scale = _volumes(lookup) if m.stored.get("_unitNorm") else 1.0
    return Histogram(lookup._replace(values=lookup.values * scale))


def _bin_width(m: Members) -> Node:
    lookup = _lookup(m.of(m.target("_histFunc")), "_depList")
    return lookup._replace(values=_volumes(lookup) ** (-1 if m.stored["_divideByBinWidth"] else 1), order=0)


def per_bin(arguments: tuple[Term, ...], edges: tuple[Floats, ...], values: tuple[Term, ...]) -> PerBin:
    """Terms in the order of a ROOT histogram's bins, where the first axis runs fastest."""
    shape = [len(each) - 1 for each in edges]
    if any((np.diff(each) <= 0).any() for each in edges) or not 0 < len(values) == np.prod(
        shape, dtype=float
    ):
        raise DamageError("its parameters do not fill its bins")
    order = np.arange(len(values)).reshape(shape, order="F").ravel()
    return PerBin(arguments, edges, tuple(values[k] for k in order))


def _parameters_by_bin(m: Members) -> Node:
    edges, names = histogram_of(m.stored["_dataSet"])[0], m.names("_dataVars")
    return per_bin(names, tuple(edges[name] for name in names), m.terms("_paramSet"))


def _flexible_interpolation(m: Members) -> Node:
    codes = [5 if code == 4 else int(code) for code in m.numbers("_interpCode")]
    if 5 in codes and m.stored.get("_interpBoundary", 1.0) != 1:
        raise UnsupportedError("it joins its variations elsewhere than at ±1")
    sides = m.terms("_paramList"), m.numbers("_low").tolist(), m.numbers("_high").tolist()
    return forms.interpolation(m.number("_nominal"), sides, codes, floor=True)


def _piecewise_interpolation(m: Members) -> Node:
    sides = m.terms("_paramSet"), m.terms("_lowSet"), m.terms("_highSet")
    codes = [0] * len(sides[0]) if m.stored.get("_interpCode") is None else m.numbers("_interpCode")
    if 5 in codes and m.version < _PRESENT_CODES:
        raise UnsupportedError("its interpolation code 5 had another meaning in the ROOT that wrote it")
    return forms.interpolation(
        m["_nominal"], sides, list(map(int, codes)), bool(m.stored.get("_positiveDefinite"))
    )


def _sum(m: Members) -> Node:
    m.require_full_range("_refCoefRangeName", "its coefficients refer to")
    pdfs, coefficients = m.names("_pdfList"), m.terms("_coefList")
    if not pdfs or len(coefficients) not in (0, len(pdfs) - 1, len(pdfs)):
        raise DamageError(f"it has {len(coefficients)} coefficients for {len(pdfs)} pdfs")
    return Sum(pdfs, coefficients[: len(pdfs) - 1] if m.stored.get("_recursive") else coefficients)


def _product(m: Members) -> Node:
    pdfs, conditional = m.names("_pdfList"), {}
    for pdf, variables in zip(pdfs, items_of(m.stored["_pdfNSetList"]), strict=True):
        if names := tuple(each.name for each in items_of(variables)):
            conditional[pdf] = (variables["_name"] != "cset", names)
    return Product(pdfs, conditional)


def _extended(m: Members) -> Node:
    m.require_full_range("_rangeName", "its events are those in")
    return Extended(m.target("_pdf").name, m["_n"])


def simultaneous(m: Members) -> Simultaneous:
    """A RooSimultaneous."""
    proxies: list[Stored] = items_of(m.stored["_pdfProxyList"])
    return Simultaneous(m.target("_indexCat").name, {proxy.name: proxy["_arg"].name for proxy in proxies})


def _fourier_convolution(m: Members) -> Node:
    if "_xprime" in m:
        raise UnsupportedError("it is evaluated at a function of the variable in which it is convolved")
    x = m.variable("_x")
    bins = (named_binning(m.target("_x"), "cache") or (0, 0, x.bins))[2]
    names = (m.target(proxy).name for proxy in ("_x", "_pdf1", "_pdf2"))
    return Convolution(*names, bins, m.number("_bufFrac"), int(m.number("_ipOrder")))  # type: ignore[call-arg,arg-type]


CLASSES: Mapping[str, Converter] = {
    "RooRealVar": lambda m: variable_of(m.stored),
    "RooCategory": lambda m: category_of(m.stored),
    "RooConstVar": lambda m: Expression(constant_of(m.stored)),
    # Functions
    "RooFormulaVar": lambda m: Expression(_formula(m)),
    "RooAddition": _addition,
    "RooProduct": lambda m: Expression(product(m.terms("_compRSet") + m.terms("_compCSet"))),
    "RooRatio": lambda m: Expression(apply("/", m["_numerator"], m["_denominator"])),
    "RooLinearVar": lambda m: Expression(apply("+", apply("*", m["_slope"], m["_var"]), m["_offset"])),
    "RooPolyVar": lambda m: Expression(_polynomial(m)),
    "RooRecursiveFraction": _recursive_fraction,
    "RooRealSumFunc": lambda m: Expression(_real_sum(m)),
    "RooHistFunc": lambda m: _lookup(m, "_depList"),
    "RooBinWidthFunction": _bin_width,
    "ParamHistFunc": _parameters_by_bin,
    "PiecewiseInterpolation": _piecewise_interpolation,
    "RooStats::HistFactory::FlexibleInterpVar": _flexible_interpolation,
    # Shapes
    "RooGaussian": standard("gaussian", "x", "mean", "sigma"),
    "RooBifurGauss": standard("bifurcated_gaussian", "x", "mean", "sigmaL", "sigmaR"),
    "RooGamma": standard("gamma", "x", "gamma", "beta", "mu"),
    "RooBreitWigner": standard("breit_wigner", "x", "mean", "width"),
    "RooVoigtian": standard("voigt", "x", "mean", "sigma", "width"),
    "RooLandau": standard("landau", "x", "mean", "sigma"),
    "RooCBShape": standard("crystal_ball", "m", "m0", "sigma", "alpha", "n"),
    "RooCrystalBall": _crystal_ball,
    "RooPoisson": _poisson,
    "RooExponential": _exponential,
    "RooLognormal": _lognormal,
    "RooBernstein": functools.partial(_series, "bernstein"),
    "RooChebychev": functools.partial(_series, "chebyshev"),
    "RooUniform": lambda m: Uniform(m.names("x")),
    "RooArgusBG": closed("argus"),
    "RooChiSquarePdf": closed("chi_square", "_{}"),
    "RooDstD0BG": closed("dstar_background"),
    "RooJohnson": closed("johnson", "_{}"),
    "RooNovosibirsk": closed("novosibirsk"),
    "RooPolynomial": _polynomial_pdf,
    "RooPowerSum": power_sum,
    "RooLegacyExpPoly": lambda m: Density(apply("exp", _polynomial(m))),
    "RooMultiVarGaussian": _multivariate_gaussian,
    "RooKeysPdf": _kernel_estimate,
    "RooGenericPdf": lambda m: Density(_formula(m)),
    "RooWrapperPdf": lambda m: Density(m["_func"]),
    "RooEffProd": lambda m: Density(apply("*", m["_eff"], m["_pdf"])),
    "RooRealSumPdf": lambda m: Density(_real_sum(m), bool(m.stored.get("_extended"))),
    "RooHistPdf": _histogram_pdf,
    # Pdfs of pdfs
    "RooAddPdf": _sum,
    "RooProdPdf": _product,
    "RooBinSamplingPdf": lambda m: Product((m.target("_pdf").name,), integrated=True),
    "RooExtendPdf": _extended,
    "RooSimultaneous": simultaneous,
    "RooFFTConvPdf": _fourier_convolution,
    "RooMultiPdf": lambda m: Alternatives(m.target("x").name, m.names("c"), m.number("cFactor")),
}
