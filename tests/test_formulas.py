"""The parser and the evaluation of formulas, against the same expressions in mpmath."""

import mpmath as mp
import numpy as np
import pytest

from refprior.errors import InputError
from refprior.models.formulas import apply, evaluate, evaluate_scaled, names_in, parse_formula, substitute

POINTS = np.array([0.3, 1.0, 2.7])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("exp(-x/a) * (1 - a*x)", lambda x, a: mp.exp(-x / a) * (1 - a * x)),
        ("(1 − x^(1/3))**3 × a", lambda x, a: (1 - mp.cbrt(x)) ** 3 * a),
        ("-x^2 + 2^-a", lambda x, a: -(x**2) + 2**-a),
        ("TMath::Erfc(x) / std::sqrt(a) - np.tanh(x)", lambda x, a: mp.erfc(x) / mp.sqrt(a) - mp.tanh(x)),
        ("TMath::Gaus(x, 1, a) + TMath::Erf(x)", lambda x, a: mp.exp(-((x - 1) ** 2) / 2 / a**2) + mp.erf(x)),
        ("log10(x) + log2(a) * ln(pi)", lambda x, a: mp.log10(x) + mp.log(a, 2) * mp.log(mp.pi)),
        (
            "tan(x) + sinh(x) * cosh(a) + atan(x)",
            lambda x, a: mp.tan(x) + mp.sinh(x) * mp.cosh(a) + mp.atan(x),
        ),
        ("max(exp(x), 3) - abs(min(-x^a, -1))", lambda x, a: max(mp.exp(x), 3) - max(x**a, 1)),
        ("x > a ? log(x - a) : x <= 0.3 ? 5 : 7", lambda x, a: mp.log(x - a) if x > a else 5),
        ("(x >= 1 && x != 2.7) + 2 * (x < a || !(x == 1))", lambda x, a: 1 if x == 1 else 2),
        ("(x - 1)^0 +\n sq(x - 2) * (x - 1)^2", lambda x, a: 1 + (x - 2) ** 2 * (x - 1) ** 2),
    ],
)
def test_values(text, expected):
    term, values = parse_formula(text), {"x": POINTS, "a": 0.8}
    wanted = [float(expected(mp.mpf(x), mp.mpf(0.8))) for x in POINTS]
    factor, exponent = evaluate_scaled(term, values)
    assert evaluate(term, values) == pytest.approx(wanted, rel=1e-13)
    assert factor * np.exp(exponent) == pytest.approx(wanted, rel=1e-13)


def test_scaled_values_reach_far_beyond_floats():
    factor, exponent = evaluate_scaled(parse_formula("x^-300 * (exp(-x) - 3*exp(-x-1))"), {"x": 2000.0})
    expected = mp.mpf(2000) ** -300 * mp.exp(-2000) * (3 / mp.e - 1)
    assert factor < 0
    assert np.log(-factor) + exponent == pytest.approx(float(mp.log(expected)), rel=1e-14)


def test_shared_parts_are_walked_once():
    term = "x"
    for _ in range(100):
        term = apply("/", apply("+", term, term), 2.0)
    assert (names_in(term), evaluate(term, {"x": 3.0}), substitute(term, {"x": 3.0})) == (("x",), 3.0, 3.0)


def test_names_may_be_written_as_in_tf1_or_be_pythons_keywords():
    assert names_in(parse_formula("[0] * exp(-lambda*x) + [slope]*x")) == ("p0", "lambda", "x", "slope")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2x", "write every product"),
        ("x.real", "not supported"),
        ("__import__('os')", "__import__ of 1 arguments is not supported"),
        ("(x > lambda > 1) * 2", "x > lambda > 1 is not supported"),
        ("@0 * x", "@0 stands for nothing"),
        ("cosh(" * 30 + "x" + ")" * 30, "over 20000 operations"),
        ("+".join("x" * 300), "over 200 deep"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        parse_formula(text)
