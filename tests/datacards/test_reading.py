"""What cards may look like, and how the faulty ones are refused."""

import re

import numpy as np
import pytest
from datacards import examples
from hypothesis import given, settings
from hypothesis import strategies as st

import refprior as rp
from refprior.errors import InputError
from refprior.io.datacard import is_datacard, read_datacard, read_datacards
from refprior.io.datacard.card import Place
from refprior.io.datacard.parameters import read_formula
from refprior.models.formulas import evaluate
from refprior.models.priors import Fixed, Free, Normal

TOP = "bin a\nobservation 3\nbin a a\nprocess s b\nprocess 0 1\nrate 1 2\n"
BINNED = (
    "shapes * * shapes.root one/$PROCESS one/$PROCESS_$SYSTEMATIC\n"
    "bin a\nobservation 118\nbin a a\nprocess sig125 top\nprocess 0 1\nrate -1 84\n"
)


def counts(model, shift=0.3):
    return model.expected_counts(1.5, model.central_nuisances() + shift)


@pytest.mark.parametrize(
    "text",
    [
        "Higgs group card\nShape analysis of 2012\nimax 1 bins\nkmax *\n" + TOP + "x lnN - 1.3",
        "Observation 3\nbin 1 1\nprocess 0 1\nprocess s b\nrate 1 2\nx lnN 0 1.3 30% on b",
        "\ufeff"
        + TOP.replace("\n", " # note\r\n").replace(" ", "\t")
        + "=====\n  # note\nx[nofloat] lnN -- 1.30",
        TOP.replace(" ", "\u00a0") + "x lnN – 1.3",
        TOP + "--- systematics ---\nx shape? - 1.3",
        "Bin by bin search\nRate of the signal\nIMAX 1\n" + TOP.title() + "x LNN - 1.3",
        TOP.replace("obs", "\u200bobs").replace("0 1", "−0 1").replace("1 2", "1e0 20e−1") + "x lnN − 13e-1",
    ],
)
def test_the_same_card_in_other_forms(read, text):
    model, observed = read(text)
    assert is_datacard(text)
    assert (observed.tolist(), model.nuisance_names, model.notes) == ([3], ("x",), ())
    assert counts(model) == pytest.approx(1.5 + 2 * 1.3**0.3)


def test_tables_are_not_taken_for_cards():
    assert not is_datacard("region observed background\nprocess 3 1\n")
    assert not is_datacard("process, 1, 2\nrate, 3, 4\n")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("x constr a 1", "x: 'constr' terms"),
        ("x lnN 1.1", "x has 1 entries for 2 columns"),
        ("x lnN 1.1 - 1.2", "x has 3 entries for 2 columns"),
        ("k param 1 0.3 [0.95, 1.05]", r"Combine ignores it; write \[0.95,1.05\]"),
        ("x lnN 1.1 nan", "not a finite number"),
        ("x lnN 1,1 -", "has a comma"),
        ("x lnN 5% -", "write plain numbers"),
        ("x lnN - 1 ± 0.3", "write plain numbers"),
        ("x lnN - 1.1 1,2", "3 entries"),
        ("q extArg 1 [const]\nq extArg 2 [const]", "another value or range"),
        ("x lnN 1.1 -\nxy lnN 1.1 -\nnuisance edit drop * * x|xy", r"Combine stops at 'x'"),
        (f"{'a' * 40} lnN 1.1 -\nnuisance edit drop * * (a*)*b", "too long to match"),
        (f"{'a' * 40} lnN 1.1 -\nnuisance edit freeze (a|aa)+b", "too long to match"),
        (f"{'a' * 40} lnN 1.1 -\nnuisance edit freeze {'.*' * 20}b", "too long to match"),
        (f"{'a' * 40} lnN 1.1 -\nnuisance edit freeze {'a?' * 40}{'a' * 40}", "too long to match"),
        ("nuisance edit freeze ((){99999}){99999}", "too long to match"),
        (f"k rateParam a {'*a' * 200} 1", "does not have"),
        ("x lnN 1e-320 -", "too extreme"),
        ("x lnN -1.1 -", "negative"),
        ("x lnN 0/1.1 -", "must be positive"),
        ("x gmM 0.9/1.1 -", "asymmetric"),
        ("x gmM 0.1 0.2", "several sizes"),
        ("x logN 1.1 -", "unknown kind 'logN'"),
        ("x dFD 5 0.1 -", "dFD prior is not supported"),
        ("x", "stands alone"),
        ("x gmN 10 - 0.5", "whose rate is 2"),
        ("x gmN 1.5 - 1", "not a whole number"),
        ("x shape - 1", "no 'shapes' line"),
        ("x lnN 1.1 -\nx lnU - 1.1", "another prior at .*line 7"),
        ("x param 1 0", "width"),
        ("x param 5 1 [0,2]", "outside its range"),
        ("k rateParam a c 1", "process c"),
        ("k rateParam a b 1 [0,5", "not a range"),
        ("k rateParam a b file.root:w", "there is no file"),
        ("k rateParam a b 1\nk rateParam * * 1", "twice"),
        ("k rateParam a b @0*2 q", "q is not a parameter"),
        ("k rateParam a b @0*2 r", "signal strength"),
        ("k rateParam a b @0 MH", "--mass"),
        ("k rateParam a b @0 k", "depends on itself"),
        ("q extArg 1\nk rateParam a b @0+@1 q", "@1 is not among the arguments"),
        ("q extArg 1\nk rateParam a b @0^(1/2) q", "ROOT rounds 1 / 2"),
        ("q extArg 1\nk rateParam a b (@0%2) q", "@0 % 2 is not supported"),
        ("q extArg 1\nk rateParam a b Landau(@0) q", "Landau of 1 arguments"),
        ("q extArg 1\nk rateParam a b (@0 q", "can't be parsed"),
        ("q extArg 1\nk rateParam a b open('x').read() q", "not supported"),
        ("q extArg 1\nk rateParam a b " + "@0+" * 3000 + "1 q", "deep"),
        ("q extArg 1\nk rateParam a b 1" + "0" * 400 + " q", "too large"),
        ("g group = x", "lists x"),
        ("g group += x", "not defined yet"),
        ("c autoMCStats 0", "bin c"),
        ("a autoMCStats 0 0 3", "hist-mode"),
        ("nuisance edit copy x", "'copy' is not an edit"),
        ("nuisance edit drop b a x", "finds no row named x"),
        ("nuisance edit drop b a x( ifexists", "not a regular expression"),
        ("nuisance edit drop b a x ifexist", "not an option"),
        ("nuisance edit freeze x", "finds no parameter"),
        ("x lnN 1.1 -\nnuisance edit add s a x lnN 1.2", "'overwrite' or 'addq'"),
        ("x lnN 1.1 -\nnuisance edit add s a x lnN 0.8 addq", "opposite directions"),
        ("x lnN 1.1 -\nnuisance edit changepdf x gmN", "can't be changed"),
        ("x lnN 1.1 -\ny lnN 1.2 -\nnuisance edit rename s a x y", "y already affects"),
        ("x lnN 1.1 -\ny lnN - 1.2\nnuisance edit rename * a x y", "y already affects process b"),
    ],
)
def test_a_faulty_line_is_refused_with_its_number(read, lines, message):
    with pytest.raises(InputError, match=rf"card.txt, line {7 + lines.count(chr(10))}: .*{message}"):
        read(TOP + lines)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kmax 2\n" + TOP + "x lnN 1.1 -", "line 1: kmax is 2 but the card has 1"),
        ("imax 2\n" + TOP, "line 1: imax is 2"),
        ("jmax 2\n" + TOP, "line 1: jmax is 2"),
        ("jmax 1e300\n" + TOP, "line 1: jmax is 1e300"),
        (TOP.replace("observation ", "observation;"), "line 2: .* commas or semicolons"),
        ("x lnN 1.1 -\n" + TOP, "line 1: x stands above the 'rate' line"),
        ("* autoMCStats 0\n" + TOP, "line 1: . stands above"),
        ("shape * * a.root $PROCESS\n" + TOP, "line 1: 'shape' is not a keyword"),
        (TOP.replace("observation", "observed"), "line 2: 'observed' is not a keyword"),
        (TOP.replace("observation 3", "observation 3 4"), "line 2: 2 observations for 1 bins"),
        (TOP.replace("observation 3", "observation -1"), "line 2: bin a has -1 observed"),
        (TOP.replace("bin a a", "bin a b"), "line 1: bin b is on line 3 only"),
        (TOP.replace("s b", "s s"), "line 4: process s in bin a is given twice"),
        (TOP.replace("rate 1 2", "rate 1"), "line 6: the line has 1 columns"),
        (TOP.replace("rate 1 2", "rate 1 -1"), "line 6: .* -1, but it has no histogram"),
        (TOP.replace("rate 1 2", "rate 0 0"), "line 6: every rate in bin a is 0"),
        (TOP.replace("rate 1 2", ""), "no 'rate' line"),
        (TOP + "q extArg 0\nk rateParam a b 1/@0 q", "no finite value"),
        (BINNED.replace("84", "80"), "line 7: .* is 80 but its histogram holds 84"),
        (BINNED.replace("118", "100"), "line 3: .* 100 but its data hold 118"),
        (BINNED.replace("one/", "$MASS/"), "line 1: .* needs a mass"),
        (BINNED.replace("one/", "$ERA/"), "line 1: .*--keyword ERA=VALUE"),
        (BINNED.replace("one/", "three/"), "line 1: .* has no histogram three/sig125"),
        (BINNED.replace("one/$PROCESS ", "one:$PROCESS "), "line 1: one in .* is a TDirectory"),
        (BINNED.replace("shapes.root", "other.root"), "line 1: there is no file"),
        (BINNED.replace("shapes.root", "card.txt"), "line 1: .* can't be read as a ROOT file"),
        (BINNED.replace("shapes.root", "root://host.invalid//a.root"), "line 1: .* not a local file"),
        (BINNED.replace("shapes.root", "frame.pkl"), "line 1: .* not supported"),
        (BINNED.replace("shapes * *", "shapes top *"), "no 'shapes' line covers process sig125"),
        (BINNED + "absent shape - 1", "no histogram one/top_absentUp"),
        (BINNED + "jes shape - 1\njer shapeN - 1", "line 9: .* both shapeN"),
        (BINNED + "jes shape? - 0.9/1.1", "line 8: jes has histograms"),
    ],
)
def test_a_faulty_card_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("gap", [";", ",", "; ", ", "])
def test_a_card_saved_as_a_spreadsheet_is_told_so(tmp_path, gap):
    (tmp_path / "card.txt").write_text(TOP.replace(" ", gap))
    with pytest.raises(InputError, match="commas or semicolons"):
        rp.load(tmp_path / "card.txt")


def test_a_capital_bin_line_orders_the_observations(read):
    model, observed = read("Bin b a\nObservation 7 3\nbin a b\nprocess s s\nprocess 0 0\nrate 1 2")
    assert dict(zip(model.channel_names, observed, strict=True)) == {"a": 3, "b": 7}


@pytest.mark.parametrize("pattern", ["(?!x).*", "((?!x).)*", "(y|yz)$", ".*y.*|.*q.*z.*", r"y\w{0,3}"])
def test_usual_regular_expressions(read, pattern):
    lines = f"{'x' * 60} lnN 1.1 -\ny lnN 1.1 -\nyz lnN 1.1 -\nnuisance edit drop * * {pattern}"
    assert read(TOP + lines)[0].nuisance_names == ("x" * 60,)


def test_a_param_may_be_written_with_plus_minus(read):
    assert read(TOP + "k rateParam a b 1\nk param 1 ± 0.25 [−1,3]")[0].priors == (Normal(1, 0.25, -1, 3),)


def test_a_rate_param_keeps_its_range_beside_a_flat_param(read):
    assert read(TOP + "k flatParam 1 [0,2]\nk rateParam a b 1 [0,5]")[0].priors == (Free(1, 0, 5),)


def test_half_a_pair_of_templates_is_not_taken_for_a_normalisation(read, tmp_path):
    examples.write_root(tmp_path / "half.root", dict.fromkeys(["s", "b", "b_xDown"], ([1.0], [0.0])))
    with pytest.raises(InputError, match="has xDown but no xUp"):
        read("shapes * * half.root $PROCESS $PROCESS_$SYSTEMATIC\n" + TOP[20:-2] + "1\nx shape? - 1")


def test_a_workspace_that_depends_on_the_mass_needs_one(public_data):
    with pytest.raises(InputError, match=r"line 6: .*depends on MH.*give a mass"):
        read_datacard(public_data / "combine/tutorials/CAT23001/datacard-3-parametric-analysis.txt")


def test_a_bin_with_events_and_no_expectation_is_named(read, tmp_path):
    contents = {"s": [1, 0], "b": [2, 0], "data_obs": [3, 1]}
    examples.write_root(tmp_path / "gap.root", {name: (values, [0, 0]) for name, values in contents.items()})
    with pytest.raises(InputError, match="a bin 2: observed is 1"):
        read("shapes * * gap.root $PROCESS\n" + TOP.replace("observation 3", "observation 4"))


@pytest.mark.parametrize(
    ("lines", "note"),
    [
        ("x lnN 1 -", "affect no yield: x"),
        ("x param 0 1", "affect no yield: x"),
        ("x flatParam", "affect no yield: x"),
        ("x lnN 1.1 - 5 percent", "line 7: '5 percent' follows the last column"),
        ("x lnN 1.1 -\nx lnN 1.2 -", "line 8: x affects process s in bin a twice"),
        ("x shape? 1 -", "line 7: x has no histograms"),
        ("nuisance edit drop * * x", "line 7: the edit finds no row"),
        ("a autoMCStats 0", "line 7: the backgrounds of bin a have no errors"),
        ("k rateParam a b 1 [0,2]\nk rateParam a s 1 [0,3]", "line 8: k keeps the range of"),
    ],
)
def test_what_has_no_effect_is_noted(read, lines, note):
    assert note in " ".join(read(TOP + lines)[0].notes)


def test_a_negative_rate_subtracts_its_template(read):
    text = BINNED.replace("sig125 top", "top sig125").replace("0 1", "1 2") + "jes shape - 1"
    added, removed, alone = (read(text.replace("-1 84", f"84 {rate}"))[0] for rate in (6.75, -6.75, 0))
    np.testing.assert_allclose(counts(added) + counts(removed), 2 * counts(alone))


def test_a_card_without_data_or_signal_is_read(read):
    model, observed = read("bin a\nprocess b\nprocess 1\nrate 2\n")
    assert observed is None
    with pytest.raises(InputError, match="no signal"):
        model.require_signal()


def test_keywords_and_mass(read):
    text = BINNED.replace("one/", "$ERA/").replace("sig125", "sig") + "k rateParam a top @0/100 MH"
    text = "shapes sig * shapes.root one/sig$MASS\n" + text
    model, _ = read(text, mass="125.0", keywords={"ERA": "one"})
    np.testing.assert_allclose(model.yields([])[1], 1.25 * np.array(examples.NOMINAL["top"][0]))
    with pytest.raises(InputError, match=r"sig125\.5; check the mass"):
        read(text, mass=125.5, keywords={"ERA": "one"})


def test_csv_shapes_equal_root_shapes_in_any_row_order(read, tmp_path, example_folder):
    rows = []
    for name, (values, errors) in examples.histograms().items():
        channel, process, variation = re.fullmatch(r"(\w+)/(data_obs|[^_]+)_?(.*)", name).groups()
        for index, (value, error) in enumerate(zip(values, errors, strict=True)):
            rows.append(f"{channel},{process},{variation or 'nominal'},{index},{value},{error**2}")
    rows = np.random.default_rng(0).permutation(rows)
    (tmp_path / "shapes.csv").write_text("\n".join(["channel,process,systematic,bin,sum_w,sum_ww", *rows]))
    text = examples.STATISTICS.replace(".root", ".csv").replace("L/", "L:").replace("_$S", ":$S")
    (model, observed), (expected, data) = read(text, mass=125), read(examples.STATISTICS, mass=125)
    assert model.nuisance_names == expected.nuisance_names
    np.testing.assert_array_equal(observed, data)
    np.testing.assert_allclose(counts(model), counts(expected))


def test_csv_shapes_with_different_bins_are_refused(read, tmp_path):
    rows = [f"a,{process},nominal,{label},1,1" for process, label in ("s0", "s1", "b0", "b2")]
    (tmp_path / "shapes.csv").write_text("\n".join(["channel,process,systematic,bin,sum_w,sum_ww", *rows]))
    with pytest.raises(InputError, match="only one of a:s and a:b"):
        read("shapes * * shapes.csv $CHANNEL:$PROCESS\n" + TOP.replace("rate 1 2", "rate -1 -1"))


def test_cards_share_parameters_but_not_channels(tmp_path, example_folder):
    binned = BINNED.replace("shapes.root", str(example_folder / "shapes.root")) + "a autoMCStats 0\n"
    texts = [
        binned + "jes shape - 1\nk rateParam a top 1",
        binned + "jes lnN 1.1 -\nf rateParam a top 2*@0 k\nk param 1 0.2",
        TOP + "jes lnN - 1.2\nz rateParam a b 1\nnuisance edit freeze z",
    ]
    paths = [tmp_path / f"{number}.txt" for number in range(3)]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    model, observed = read_datacards(paths)
    assert (model.channel_names, observed.size) == (("ch1_a", "ch2_a", "ch3_a"), 11)
    assert model.spec.parameters["jes"] == Normal(0, 1)
    assert (model.spec.parameters["k"].sd, model.spec.parameters["z"]) == (0.2, Fixed(1))
    assert {"prop_binch1_a_bin0", "prop_binch2_a_bin0"} <= set(model.nuisance_names)
    with pytest.raises(InputError, match="given twice"):
        read_datacards([paths[0], paths[0]])


def test_a_renamed_param_keeps_its_uses(read):
    lines = "p param 1 0.1\np rateParam a b 1\nf rateParam a s @0^2 p\ng group = p\nnuisance edit rename p q"
    model, _ = read(TOP + lines)
    assert (model.nuisance_names, model.spec.groups["g"]) == (("q",), ["q"])
    assert counts(model) == pytest.approx(1.5 * 1.3**2 + 2 * 1.3)


@pytest.mark.parametrize(
    ("lines", "prior"),
    [
        ("k rateParam a b 1", Free(1, 0, np.inf)),
        ("k rateParam a b -1", Free(-1, -np.inf, np.inf, power=0)),
        ("k rateParam a b 1 [-5,5]", Free(1, -5, 5, power=0)),
        ("k rateParam a b 1 [-inf,inf]", Free(1, -np.inf, np.inf, power=0)),
        ("k rateParam a b 1\nk param 1 0.5", Normal(1, 0.5)),
        ("k rateParam a b 1 [0,5]\nk param 1 0.5", Normal(1, 0.5, 0, 5)),
        ("k rateParam a b 1 [0,5]\nk param 1 0.5 [0.5,2]", Normal(1, 0.5, 0.5, 2)),
    ],
)
def test_a_factor_has_the_range_that_the_card_states(read, lines, prior):
    assert read(TOP + lines)[0].priors == (prior,)


@pytest.mark.parametrize(
    ("lines", "background"),
    [
        # Combine keeps the last extArg, and makes rateParams by bin and process, not line by line.
        ("q extArg 1 [0,10]\nq extArg 3 [0,10]\nf rateParam a b @0 q", 6),
        ("z rateParam a b 1\nq rateParam a s 1\nq rateParam a b 3", 6),
        ("q rateParam a s 1\nq rateParam a b 3", 2),
        ("q gmN 1 - 2", 4),
    ],
)
def test_a_frozen_parameter_has_the_value_that_combine_starts_from(read, lines, background):
    by_option = read(TOP + lines)[0].freeze("*")
    by_edit = read(TOP + lines + "\nnuisance edit freeze q")[0].freeze("*")
    assert by_option.yields([])[1] == by_edit.yields([])[1] == background


@pytest.mark.parametrize(
    ("text", "value"),
    # As ROOT's RooFormulaVar has them.
    [
        ("-@0^2", -9),
        ("@0**-1*2", 2 / 3),
        ("2^-@1", 0.25),
        ("TMath::Power(@0,@1)", 9),
        ("a*b", 6),
        ("x[0]+x[1]", 5),
        ("@0*1/2", 1.5),
    ],
)
def test_formulas(text, value):
    term = read_formula(text, [("a", "a"), ("b", "b")], Place("card", 1))
    assert evaluate(term, {"a": 3.0, "b": 2.0}) == pytest.approx(value)


def test_formulas_that_double_at_each_step_are_refused(read):
    lines = ["f0 rateParam a b 1"] + [f"f{k + 1} rateParam a b @0+@0 f{k}" for k in range(40)]
    with pytest.raises(InputError, match="operations"):
        read(TOP + "\n".join(lines))


def test_a_large_formula_used_often_is_refused(read):
    lines = ["f0 extArg 1"] + [f"f{k + 1} rateParam a b @0+@0 f{k}" for k in range(14)]
    with pytest.raises(InputError, match="operations in all"):
        read(TOP + "\n".join(lines + [f"g{k} rateParam a b @0 f14" for k in range(100)]))


PIECES = [*"@01x[]()+-*/^,.e_'−", "@0", "@1", "**", "pow(", "exp(", "TMath::", "1e308", "9" * 30, "if", "\\"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_formula_is_read_or_refused(text):
    try:
        term = read_formula(text, [("a", "a"), ("b", "b")], Place("card", 1))
    except InputError as error:
        assert str(error).startswith("card, line 1: ")
    else:
        assert isinstance(evaluate(term, {"a": 3.0, "b": -2.0}), float)


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(list(examples.CARDS.values())), st.data())
def test_a_damaged_card_is_read_or_refused(example_folder, text, data):
    words = re.split(r"(\s+)", text)
    for _ in range(data.draw(st.integers(1, 3))):
        stray = st.sampled_from(["", "-", "0", "-1", "1e300", "1e-300", "*", "/", "[", "\n", *words[::2]])
        words[2 * data.draw(st.integers(0, len(words) // 2 - 1))] = data.draw(stray)
    path = example_folder / "damaged.card"
    path.write_text("".join(words))
    try:
        model, _ = read_datacard(path, mass=125)
    except InputError as error:
        assert str(error)
    else:
        assert not np.isnan(counts(model, 0.0)).any()
