"""The options that choose the parameters of interest give the rates that they state."""

import math

import numpy as np
import pytest
from scipy import stats

import refprior as rp

CARD = """imax *
jmax *
kmax *
bin A B
observation 31 12
bin     A   A   A   B   B   B
process ggH qqH bkg ggH qqH bkg
process -1  0   1   -1  0   1
rate    8   1   22  3   2   7
norm lnN - - 1.15 - - 1.15
"""
GGH, QQH, BACKGROUND = np.array([8.0, 3]), np.array([1.0, 2]), np.array([22.0, 7])
WHOLE_LINE, POSITIVE = (-math.inf, math.inf), (0, math.inf)


@pytest.fixture
def load(write):
    write("card.txt", CARD)
    return lambda **options: rp.load("card.txt", **options)[0]


def rates(model, **values):
    given = dict(zip(model.nuisance_names, model.central_nuisances(), strict=True)) | values
    return model.expected_counts(values[model.parameter], np.array([given[n] for n in model.nuisance_names]))


def workspace():
    def sample(name, data, *factors):
        return {"name": name, "data": data, "modifiers": [{"name": f, "type": "normfactor"} for f in factors]}

    samples = [sample("tt", [5.0, 2.0, 1.0], "mu"), sample("W", [20.0, 9.0, 3.0], "k")]
    return {
        "channels": [{"name": "SR", "samples": samples}],
        "observations": [{"name": "SR", "data": [27, 12, 3]}],
        "measurements": [{"name": "fit", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }


def test_a_card_says_that_one_strength_scales_its_signals(load):
    assert any("scales all the signals: 'ggH', 'qqH'" in note for note in load().notes)
    assert not any("all the signals" in note for note in load(scale={"ggH": "a"}).notes)


def test_a_plain_strength_keeps_the_linear_model(load):
    for model in (load(scale={"ggH": "a"}), load(scale={"ggH": "a", "qqH": "b"}, poi="a", freeze={"b": 1})):
        assert isinstance(model, rp.TemplateModel)
        assert model.parameter == "a"
        assert rates(model, a=2.5) == pytest.approx(2.5 * GGH + QQH + BACKGROUND)


def test_formulas_multiply_processes_by_channel(load):
    model = load(scale={"*H": "1 + c + c^2", "B/qqH": "d"})
    assert (model.parameters_of_interest, model.support, model.is_two_sided) == (("c", "d"), WHOLE_LINE, True)
    assert rates(model, c=-2, d=0.5) == pytest.approx(3 * (GGH + QQH * [1, 0.5]) + BACKGROUND)


def test_a_range_and_a_null_make_the_strength_two_sided(load):
    signed, tested = load(range={"r": "-inf,inf"}), load(null={"r": 1})
    assert (signed.support, tested.support, tested.null) == (WHOLE_LINE, POSITIVE, 1)
    assert signed.is_two_sided
    assert tested.is_two_sided
    assert rates(signed, r=-1) == pytest.approx(BACKGROUND - GGH - QQH)


def test_a_range_ends_where_a_root_or_logarithm_has_no_value(load):
    interfering = load(scale={"ggH": "mu", "qqH": "sqrt(mu)"})
    assert (interfering.support, interfering.is_two_sided) == (POSITIVE, False)
    assert load(scale={"ggH": "(2 - c)^1.5", "qqH": "log(2*c + 6)"}).support == (-3, 2)
    assert load(scale={"ggH": "c > 0 ? sqrt(c) : c^2"}).support == WHOLE_LINE


def test_a_negative_total_has_no_density(load):
    model = load(range={"r": WHOLE_LINE})
    assert model.log_likelihood(np.array([31.0, 0.0]), -1.5, model.central_nuisances()) == -math.inf


def test_a_workspace_may_have_several_normalisations_of_interest():
    model = rp.load(workspace(), poi=["mu", "k"], null={"k": 1})[0]
    assert model.nulls == {"mu": 0, "k": 1}
    assert rates(model, mu=2, k=0.5) == pytest.approx([20, 8.5, 3.5])


def test_combined_inputs_share_their_parameters_by_name(write):
    write("card.txt", CARD)
    first, second = (rp.load("card.txt", scale={"ggH": "a", "qqH": name}) for name in "bc")
    model, _ = rp.combine(first, second)
    assert model.parameters_of_interest == ("a", "b", "c")
    assert rates(model, a=2, b=3, c=5) == pytest.approx(
        np.ravel([2 * GGH + k * QQH + BACKGROUND for k in (3, 5)])
    )
    with pytest.raises(rp.InputError, match="are 'a', 'b'; combine the inputs as they are read"):
        rp.combine(rp.load("card.txt", scale={"ggH": "a"}), rp.load("card.txt", scale={"qqH": "b"}))


def test_a_custom_model_takes_a_formula_or_a_wider_range():
    """The expected count has the posterior Gamma(n + ½), as far as it can reach."""
    model = rp.CustomModel(
        lambda n, s: n * np.log(s + 3) - s,
        lambda s, rng: rng.poisson(s + 3),
        information=lambda s: 1 / (s + 3),
    )
    count = stats.gamma(5.5)
    squared = rp.posterior(rp.parametrise(model, scale={"theta": "c^2"}), 5)
    root = math.sqrt(count.isf(0.05 * count.sf(3)) - 3)
    assert [squared.lower_limit(), squared.upper_limit()] == pytest.approx([-root, root], rel=1e-4)
    signed = rp.posterior(rp.parametrise(model, range={"s": (-3, math.inf)}), 5)
    assert [signed.lower_limit(), signed.upper_limit()] == pytest.approx(
        count.ppf([0.025, 0.975]) - 3, rel=1e-4
    )


@pytest.mark.parametrize(
    ("options", "values", "factors"),
    [
        (["verbose", "map=.*/ggH:a[1,0,10]", "map=.*/qqH:b[1,0,20]"], {"a": 2, "b": 3}, (2, 3)),
        (["map=.*/.*H:a[1,0,10]", "map=B/qq:0"], {"a": 2}, (2, [2, 0])),
        (["map=.*/ggH,A/qqH:a[1,-5,5]"], {"a": -1}, (-1, [-1, 1])),
        (["turnoff=qqH", "map=.*/ggH:a[0,10]"], {"a": 2}, (2, 0)),
        (["modes=ggH,qqH"], {"r_ggH": 2, "r_qqH": 3}, (2, 3)),
        (['map=.*/ggH:s=expr;;s("@0*@0*@1", k, two[2])', "map=none:k[1,-3,3]"], {"k": -3}, (18, 1)),
        (["map=.*/qqH:a[1,0,9]", "map=.*/ggH:p=prod;;p(a,b[1,0,9])"], {"a": 2, "b": 3}, (6, 2)),
    ],
)
def test_combine_maps(load, options, values, factors):
    model = load(physics_options=options)
    assert (model.parameters_of_interest or (model.parameter,)) == tuple(values)
    assert rates(model, **values) == pytest.approx(GGH * factors[0] + QQH * factors[1] + BACKGROUND)


@pytest.mark.parametrize(
    "table",
    [
        "channel,c,d,c^2,d^2,c*d\nA,0.5,,0.25,1,\nB,-1,2,0.5,3,-0.5\n",
        "Terms\n\nbin;A_c;A_d;B_c;B_d;B_c_d;A_c error\nB;-1;2;0,5;3;-0,5;1\nA;0,5;-;0,25;1;-;1\n",
        "region,SM,c linear,d linear,$c^2$,d²,c·d\nA,4,2,0,1,4,0\nB,2,-2,4,1,6,-1\n",
        "channel,operator,linear,quadratic\nA,c,0.5,0.25\nA,d,0,1\nB,c,-1,0.5\nB,d,2,3\nB,c*d,,-0.5\n",
        {
            "A": {"c": 0.5, "d": 0, "c^2": 0.25, "d^2": 1},
            "B": {"c": -1, "d": 2, "c^2": 0.5, "d^2": 3, "c*d": -0.5},
        },
    ],
)
def test_ways_to_write_the_coefficients(load, write, table):
    model, (c, d) = (
        load(coefficients=write("terms.csv", table) if isinstance(table, str) else table),
        (0.7, -1.3),
    )
    factors = np.array(
        [1 + 0.5 * c + 0.25 * c**2 + d**2, 1 - c + 2 * d + 0.5 * c**2 + 3 * d**2 - 0.5 * c * d]
    )
    assert model.parameters_of_interest == ("c", "d")
    assert rates(model, c=c, d=d) == pytest.approx(factors * (GGH + QQH) + BACKGROUND)


def test_coefficients_by_process_and_by_bin(load):
    by_process = load(coefficients={"bin": ["ggH", "bkg"], "linear": [1, 2], "quadratic": [3, 0]})
    assert rates(by_process, c=2) == pytest.approx(15 * GGH + QQH + 5 * BACKGROUND)
    for bins, terms in (([3, 1], [3, 1]), ([0, 2], [1, 3])):
        model = rp.load(workspace(), coefficients={"bin": bins, "c": terms})[0]
        assert rates(model, c=1) == pytest.approx([30, 11, 7])
    odd = load(coefficients={"c_up": 1, "c_up^2": 2, "c_up^2 error": 9, "pt_max": 500, "observed": 3})
    assert rates(odd, c_up=1) == pytest.approx(4 * (GGH + QQH) + BACKGROUND)
    one_at_a_time = load(coefficients={"c": 1, "c^2": 1, "d": 5}, poi="c", freeze="d")
    assert rates(one_at_a_time, c=1) == pytest.approx(3 * (GGH + QQH) + BACKGROUND)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": {"ggH": "c", "qqH": "cc^2"}, "poi": "c"}, "cc is in one formula"),
        ({"scale": {"ggH": "c"}, "poi": "d"}, "no parameter 'd'"),
        ({"scale": {"ggH": "gamma(c)"}}, "--scale ggH: .*gamma of 1 arguments"),
        ({"scale": {"ttH": "c"}}, "no process matches 'ttH'"),
        ({"scale": {"ggH": "2"}}, "no formula has a new name"),
        ({"scale": {"ggH": "sqrt(c)"}, "range": {"c": "-2,-1"}}, "no value for c from -2 to -1"),
        ({"range": {"r": "3,1"}}, "lower and upper end"),
        ({"null": {"r": -1}}, "give a value in its range"),
        ({"physics_options": "map=*/ggH:a[1,0,9]"}, "not a regular expression"),
        ({"physics_options": "map=ggH:a[1,0,9]"}, "matches no process; they are 'A/ggH'"),
        ({"physics_options": "higgsMassRange=120,130"}, "is not supported"),
        ({"coefficients": {"channel": ["A", "C"], "c": [1, 2]}}, "row 2: the model has no channel 'C'"),
        ({"coefficients": {"channel": ["A", "*"], "c": [1, 2]}}, "row 2: A already has its terms"),
        ({"coefficients": {"channel": ["A", "A"], "c": [1, 2]}}, "A has 1 bin but 2 rows"),
        ({"coefficients": {"c": [1, 2]}}, "several channels"),
        ({"coefficients": {"channel": "A", "c d": 1}}, "the column 'c d' is no term"),
    ],
)
def test_mistakes_are_named(load, options, message):
    with pytest.raises(rp.InputError, match=message):
        load(**options)
