"""Tables with a column for each signal point."""

import pytest

import refprior as rp
from refprior.io.loading import LoadOptions, read
from refprior.io.signal_names import coordinates
from refprior.io.signals import signal_columns
from refprior.io.sources import identify

BASE = {"region": "A", "observed": 3, "background": 2, "background_error": 0.5}


def signals(columns, *patterns, **options):
    source = identify(BASE | columns)
    found = signal_columns(source, LoadOptions(**options), patterns)
    models = {signal.name: read([source], signal.options).model for signal in found}
    return {name: (model.means[0, 0], model.sds[0, 0]) for name, model in models.items()}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("signal_500_100", {"x1": 500, "x2": 100}),
        ("signal500", {"x1": 500}),
        ("Signal (500 GeV)", {"x1": 500}),
        ("m500", {"m": 500}),
        ("signal_m125p5", {"m": 125.5}),
        ("TChiHH_300_1", {"x1": 300, "x2": 1}),
        ("T2_500_100", {"x1": 500, "x2": 100}),
        ("T1tttt_1200_100", {"x1": 1200, "x2": 100}),
        ("C1N2_WZ_300_100", {"x1": 300, "x2": 100}),
        ("mH=125.5", {"mH": 125.5}),
        ("kl = −1.5", {"kl": -1.5}),
        ("m1_500_m2_100", {"m1": 500, "m2": 100}),
        ("mg1200_mchi1", {"mg": 1200, "mchi": 1}),
        ("m500_100", {"x1": 500, "x2": 100}),
        ("stop-500-100", {"x1": 500, "x2": 100}),
        ("m=500GeV, ctau=1e-3", {"m": 500, "ctau": 0.001}),
        ("signal_ggH", {}),
    ],
)
def test_coordinates(name, values):
    assert coordinates(name) == values


@pytest.mark.parametrize(
    "errors", ["{}_error", "{} Unc.", "err_{}", "{}_stat_error", "{}_error_up {}_error_down"]
)
@pytest.mark.parametrize("names", [("signal_500", "signal_600"), ("m500", "m600"), ("kl=-1", "kl=1")])
def test_each_signal_has_its_own_error(names, errors):
    columns = dict(zip(names, (4, 6), strict=True)) | {"s95_observed": 7}
    for form in errors.split() if "up" in errors else [errors]:
        columns |= {form.format(names[0]): 1, form.format(names[1]): 2}
    assert signals(columns) == {names[0]: (4, 1), names[1]: (6, 2)}
    assert signals(columns, names[1]) == {names[1]: (6, 2)}
    model, _ = rp.load(BASE | columns, columns={"signal": names[0]})
    assert (model.means[0, 0], model.sds[0, 0]) == (4, 1)


def test_patterns_choose_signals_but_not_their_errors():
    columns = {"a_1": 4, "a_1_error": 1, "b_1": 5, "signal": 9, "signal_error": 3}
    assert signals(columns, "a*", "b_?") == {"a_1": (4, 1), "b_1": (5, 0)}
    assert signals(columns) == {"signal": (9, 3)}


def test_a_relative_error_may_be_common():
    assert signals({"m1": 4, "m2": 6, "signal_error": "50%"}) == {"m1": (4, 2), "m2": (6, 3)}


@pytest.mark.parametrize(
    ("columns", "patterns", "message"),
    [
        ({"m1": 4, "m2": 6, "signal_error": 1}, [], "same number of events for every signal"),
        ({"m500": 4, "m600": 6, "m500_eror": 1}, ["m*"], "m500_eror"),
        ({"m500": 4, "m600": 6, "m50_error": 1}, [], "m50_error"),
        ({"signal_500": 4, "signal_600": 6, "signal_600_eror": 1}, [], "signal_600_eror"),
        ({"signal_500": 4, "signal_500_delta": 1}, [], "signal_500_delta"),
        ({"m500": 4, "m600": 6, "dm500": 1, "dm600": 1}, [], "--signals PATTERN"),
        ({"m500": 4, "m600": 6, "dm500": 1, "dm600": 1}, ["m*"], "dm500"),
        ({"acc_eff_1": 0.1, "acc_eff_2": 0.2}, [], "--signals PATTERN"),
        ({"m500": 4}, ["x*"], "no column .* matches"),
    ],
)
def test_doubts_are_refused(columns, patterns, message):
    with pytest.raises(rp.InputError, match=message):
        signals(columns, *patterns)


def test_a_chosen_column_does_not_inherit_the_error_of_the_one_it_replaces():
    row = BASE | {"signal": 9, "signal_error": 3, "m500": 4}
    with pytest.raises(rp.InputError, match="signal_error is the error of signal"):
        rp.load(row, columns={"signal": "m500"})
    assert rp.load(row, columns={"signal": "m500", "signal_error": "signal_error"})[0].sds[0, 0] == 3
    assert rp.load(row | {"m500_error": 1}, columns={"signal": "m500"})[0].sds[0, 0] == 1
