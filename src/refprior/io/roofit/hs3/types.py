"""HS3's types of distribution and function, as nodes of the graph."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.io.histfactory.fields import by_name, member, number, numbers, typed
from refprior.io.roofit import closed_forms as forms
from refprior.io.roofit.graph import (
    Convolution,
    Density,
    Expression,
    Extended,
    Histogram,
    Lookup,
    Node,
    Private,
    Product,
    Standard,
    Sum,
    Uniform,
    Variable,
)
from refprior.io.roofit.hs3.document import Document, binned, variable_of
from refprior.models.formulas import Formula, Term, apply, parse_formula, product, substitute, total

_CONSTANTS = {"PI": math.pi, "EULER": math.e, "TRUE": 1.0, "FALSE": 0.0}
# Keys that say nothing which the others don't.
_REMARKS = {"name", "type", "title", "description"}


class Entry:
    """One distribution or function. It remembers which keys were read, so that none is passed over."""

    def __init__(self, content: dict[str, Any], document: Document, parts: dict[str, Node], place: str):
        self.content, self.document, self.place, self._parts = content, document, place, parts
        self._read = set(_REMARKS)

    def __contains__(self, key: str) -> bool:
        self._read.add(key)
        return key in self.content

    def get(self, key: str, kind: type[Any], default: Any = None) -> Any:
        """A key's value, which must be there unless it has a default."""
        return member(self.content, key, kind, self.place) if key in self or default is None else default

    def __getitem__(self, key: str) -> Term:
        return self._term(self.get(key, object), key)

    def terms(self, key: str) -> tuple[Term, ...]:
        """A list of names and numbers."""
        return tuple(self._term(item, key) for item in self.get(key, list))

    def names(self, key: str) -> tuple[str, ...]:
        """A list of names."""
        return tuple(typed(item, str, f"{self.place}, {key}") for item in self.get(key, list))

    def numbers(self, key: str) -> list[float]:
        """A list of numbers, which may be empty."""
        given = self.get(key, list)
        return list(map(float, numbers(given, None, f"{self.place}, {key}"))) if given else []

    def variable(self, name: str) -> Variable | None:
        """A variable, with the data's bins if it is an observable."""
        return node if isinstance(node := self._parts.get(name), Variable) else None

    def part(self, node: Node) -> str:
        """Add a node that this one needs, and return its name."""
        name = f"{self.content['name']} (part {len(self._parts) + 1})"
        self._parts[name] = node
        return name

    def node(self, is_pdf: bool) -> Node:
        """The node that it stands for."""
        kind = member(self.content, "type", str, self.place)
        if kind not in TYPES:
            return self._private(kind, is_pdf)
        try:
            node = TYPES[kind](self)
        except InputError as error:
            located = str(error).startswith(self.place)
            raise InputError(str(error) if located else f"{self.place}: {error}") from None
        if unread := [key for key in self.content if key not in self._read]:
            raise InputError(
                f"{self.place} has the key {unread[0]!r}, which a {kind} doesn't take; remove it"
            )
        return node

    def _term(self, value: Any, key: str) -> Term:
        if not isinstance(value, str):
            return number(value, f"{self.place}, {key}")
        # Some versions of ROOT write constants as text.
        is_number = re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value[:100])
        return number(float(value), self.place) if is_number and len(value) < 100 else value

    def _private(self, kind: str, is_pdf: bool) -> Private:
        members: dict[str, Term | tuple[Term, ...]] = {}
        known = (
            self.document.variables,
            self.document.parts["functions"],
            self.document.parts["distributions"],
        )
        for key, value in self.content.items():
            items = value if isinstance(value, list) else [value]
            if key not in _REMARKS and all(
                type(item) in (int, float) or (type(item) is str and any(item in names for names in known))
                for item in items
            ):
                members[key] = self.terms(key) if isinstance(value, list) else self[key]
        return Private(kind, members, is_pdf)


def _standard(family: str, *keys: str) -> Callable[[Entry], Node]:
    return lambda e: forms.standard(family, *(e[key] for key in keys))


def _expression(e: Entry) -> Term:
    text = e.get("expression", str).replace("===", "==").replace("!==", "!=")
    return substitute(
        parse_formula(text), {k: v for k, v in _CONSTANTS.items() if k not in e.document.variables}
    )


def _exponential_of(e: Entry, key: str) -> Term:
    """ROOT writes a log-normal's parameters as their logarithms, which are undone here."""
    function = e.document.parts["functions"].get(name) if isinstance(name := e[key], str) else None
    if function and function.get("type") == "generic_function":
        match _expression(Entry(function, e.document, {}, e.place)):
            case Formula("log", (argument,)):
                return argument
            case float(value):
                return apply("exp", value)
    return apply("exp", name)


def _crystal_ball(e: Entry) -> Node:
    names = "sigma", "alpha", "n"
    if all(name in e for name in names):
        # As ROOT reads it: with one tail.
        return forms.standard("crystal_ball", e["m"], e["m0"], *(e[name] for name in names))
    sides = {name + side: e[name if name in e else f"{name}_{side}"] for name in names for side in "LR"}
    return forms.two_tails({"x": e["m"], "x0": e["m0"], **sides})


def _uniform(e: Entry) -> Node:
    if "min" in e or "max" in e:
        outside = apply("+", apply("<", e["x"], e["min"]), apply("<", e["max"], e["x"]))
        return Density(apply("==", outside, 0.0))
    return Uniform(e.names("x") if isinstance(e.get("x", object), list) else (e.get("x", str),))


def _multivariate_normal(e: Entry) -> Node:
    size = len(forms.limited(e.terms("x")))
    rows = e.get("covariances", list)
    matrix = np.array([numbers(row, size, f"{e.place}, covariances") for row in rows], float)
    if (
        matrix.shape != (size, size)
        or not np.allclose(matrix, matrix.T)
        or np.linalg.eigvalsh(matrix)[0] <= 0
    ):
        raise InputError("its covariances are not a symmetric, positive definite matrix of its size")
    return forms.multivariate_normal(
        e.terms("x"), e.terms("mean"), np.linalg.inv(matrix)[np.triu_indices(size)]
    )


def _lookup(e: Entry) -> Lookup:
    edges, contents = binned(e.get("data", dict), f"{e.place}, data")
    return Lookup(tuple(edges), tuple(edges.values()), contents)


def _mixture(e: Entry) -> Node:
    pdfs = e.names("summands")
    coefficients = e.terms("coefficients") if "coefficients" in e else ()
    extended, _ = e.get("extended", bool, len(coefficients) != len(pdfs) - 1), "x" in e
    if not pdfs or len(coefficients) not in ((0, len(pdfs)) if extended else (len(pdfs) - 1, len(pdfs))):
        raise InputError(f"it has {len(coefficients)} coefficients for {len(pdfs)} summands")
    if not extended and len(coefficients) == len(pdfs):
        whole = total(coefficients)
        coefficients = tuple(apply("/", each, whole) for each in coefficients[:-1])
    return Sum(pdfs, coefficients)


def _product(e: Entry) -> Node:
    _ = "x" in e
    return Product(e.names("factors"))


def _rate_density(e: Entry) -> Node:
    _ = "x" in e
    return Density(e["density"], extended=True)


def _bin_counts(e: Entry, rates: Node) -> Node:
    """The data's own bins are used, so any that it states must be those."""
    if "axes" in e:
        stated = {
            n: variable_of(a, e.place) for n, a in by_name(e.get("axes", list), "axis", e.place).items()
        }
        for name, axis in stated.items():
            known = e.variable(name)
            if (
                known is None
                or known.bins != axis.bins
                or not np.allclose(known.bin_edges(), axis.bin_edges())
            ):
                raise InputError(f"its bins of {name} are not those of the data; make them the same")
    return Product((e.part(rates),), integrated=True)


def _interpolation(e: Entry, default: int, floor: bool) -> Node:
    sides = e.terms("vars"), e.terms("low"), e.terms("high")
    codes = e.numbers("interpolationCodes") if "interpolationCodes" in e else [0] * len(sides[0])
    return forms.interpolation(
        e["nom"], sides, [default if code == 4 else int(code) for code in codes], floor
    )


def _process_normalisation(e: Entry) -> Node:
    _ = "expression" in e
    pairs = [numbers(pair, 2, f"{e.place}, logAsymmKappa") for pair in e.get("logAsymmKappa", list)]
    logs = [(-value, value) for value in e.numbers("logKappa")] + pairs
    parameters = e.terms("thetaList") + e.terms("asymmThetaList")
    nominal = number(e.get("nominalValue", object), f"{e.place}, nominalValue")
    factors = [e.part(forms.log_normals(parameters, logs))] if parameters or logs else []
    return Expression(product([nominal, *factors, *e.terms("otherFactorList")]))


def _polynomial(e: Entry) -> Term:
    return forms.polynomial(e["x"], e.terms("coefficients"))


def _argus(e: Entry) -> Node:
    return forms.closed_form(
        "argus", {"m": e["mass"], "m0": e["resonance"], "c": e["slope"], "p": e["power"]}
    )


def _generalised_normal(e: Entry) -> Node:
    return forms.closed_form("generalised_normal", {key: e[key] for key in ("x", "mean", "alpha", "beta")})


def _convolution(e: Entry) -> Node:
    order = int(number(e.get("ipOrder", object, 2), f"{e.place}, ipOrder"))
    return Convolution(e.get("conv_var", str), e.get("pdf1", str), e.get("pdf2", str), order=order)


TYPES: Mapping[str, Callable[[Entry], Node]] = {
    "sum": lambda e: Expression(total(e.terms("summands"))),
    "product": lambda e: Expression(product(e.terms("factors"))),
    "polynomial": lambda e: Expression(_polynomial(e)),
    "generic_function": lambda e: Expression(_expression(e)),
    "weighted_sum": lambda e: Expression(forms.weighted_sum(e.terms("samples"), e.terms("coefficients"))),
    "histogram": _lookup,
    "interpolation0d": lambda e: _interpolation(e, 5, floor=True),
    "interpolation": lambda e: _interpolation(e, 4, e.get("positiveDefinite", bool, False)),
    "CMS::process_normalization": _process_normalisation,
    "gaussian_dist": _standard("gaussian", "x", "mean", "sigma"),
    "normal_dist": _standard("gaussian", "x", "mean", "sigma"),
    "bifurkated_gaussian_dist": _standard("bifurcated_gaussian", "x", "mean", "sigmaL", "sigmaR"),
    "gamma_dist": _standard("gamma", "x", "gamma", "beta", "mu"),
    "landau_dist": _standard("landau", "x", "mean", "sigma"),
    "exponential_dist": lambda e: forms.standard("exponential", e["x"], apply("*", -1.0, e["c"])),
    "lognormal_dist": lambda e: forms.standard(
        "lognormal", e["x"], _exponential_of(e, "mu"), _exponential_of(e, "sigma")
    ),
    "poisson_dist": lambda e: forms.standard("poisson", e["x"], e["mean"])._replace(
        rounded=e.get("integer", bool, False)
    ),
    "crystalball_dist": _crystal_ball,
    "crystalball_doublesided_dist": _crystal_ball,
    "bernstein_poly_dist": lambda e: Standard(
        "bernstein", e["x"], {}, forms.limited(e.terms("coefficients"))
    ),
    "chebychev_dist": lambda e: Standard("chebyshev", e["x"], {}, forms.limited(e.terms("coefficients"))),
    "polynomial_dist": lambda e: Density(_polynomial(e)),
    "legacy_exp_poly_dist": lambda e: Density(apply("exp", _polynomial(e))),
    "power_sum_dist": lambda e: forms.power_sum(e["x"], e.terms("coefficients"), e.terms("exponents")),
    "argus_dist": _argus,
    "ARGUS_dist": _argus,
    "generalized_normal_dist": _generalised_normal,
    "multivariate_normal_dist": _multivariate_normal,
    "uniform_dist": _uniform,
    "generic_dist": lambda e: Density(_expression(e)),
    "density_function_dist": lambda e: Density(e["function"]),
    "log_density_function_dist": lambda e: Density(apply("exp", e["function"])),
    "efficiency_product_pdf_dist": lambda e: Density(apply("*", e["eff"], e["pdf"])),
    "weighted_sum_dist": lambda e: Density(
        forms.weighted_sum(e.terms("samples"), e.terms("coefficients")), e.get("extended", bool, False)
    ),
    "histogram_dist": lambda e: Histogram(_lookup(e)),
    "mixture_dist": _mixture,
    "product_dist": _product,
    "rate_extended_dist": lambda e: Extended(e.get("dist", str), e["rate"]),
    "rate_density_dist": _rate_density,
    "bincounts_extended_dist": lambda e: _bin_counts(e, Extended(e.get("dist", str), e["rate"])),
    "bincounts_density_dist": lambda e: _bin_counts(e, _rate_density(e)),
    "extend_pdf": lambda e: Extended(e.get("pdf", str), e["norm"]),
    "fft_conv_pdf": _convolution,
}
