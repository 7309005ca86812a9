"""What the user states is used, refused, or said to be cut."""

import click
import numpy as np
import pytest
from scipy import stats

import refprior as rp
from refprior.cli import main

COUNT = "-n 3 -b 1"
MODEL = rp.CountingModel(1, 1)


@pytest.mark.parametrize("name", main.commands)
def test_no_option_of_one_value_takes_two(run, name):
    for option in main.commands[name].params:
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            flag = max(option.opts, key=len)
            message = run(f"{name} {option.opts[0]} 1 {flag}=2", code=2).stderr
            assert f"{flag} takes one value, but is given '1' and '2'" in message


def test_a_value_or_flag_may_be_said_again(value):
    assert value(f"limit {COUNT} --prior flat --json --prior flat") == value(f"limit {COUNT} --prior flat")


@pytest.mark.parametrize("command", ["limit", "limit --each", "limit --blind", "search", "bayes-factor"])
@pytest.mark.parametrize("prior", ["uniform:-5,10", "signed.csv"])
def test_a_stated_range_below_zero_is_refused(run, write, command, prior):
    write("signed.csv", "strength,density\n-5,1\n10,1")
    result = run(f"{command} {COUNT} --prior {prior}", code=2)
    assert "from -5 to 10" in result.stderr and "give one from 0 to 10" in result.stderr


def test_a_range_with_no_probability_outside_stands(value, write):
    write("padded.csv", "strength,density\n-5,0\n0,0\n5,1\n10,0")
    assert not any("cut" in note for note in value(f"limit {COUNT} --prior padded.csv")["notes"])
    assert not rp.posterior(MODEL, 3, stats.norm(10, 1)).notes


@pytest.mark.parametrize(
    "command",
    [
        f"limit {COUNT}",
        f"limit {COUNT} --each",
        f"limit {COUNT} --blind",
        f"search {COUNT}",
        f"search {COUNT} --each",
        f"table {COUNT}",
        f"coverage {COUNT} --strength 1",
        f"expected {COUNT}",
        f"expected {COUNT} --strength 5",
        "replicate -b 1 --strength 1 --repeats 1",
        "prior -b 1",
        "scan table.csv --blind --workers 1",
    ],
)
def test_a_result_says_how_much_of_a_tail_is_cut(run, write, command):
    write("table.csv", "observed,background,signal_100,signal_200\n4,3,1,2")
    for form in ("", "--json"):
        printed = " ".join(run(f"{command} --prior normal:2+-2 {form}").stdout.split())
        assert "15.9% of its probability lay below" in printed


@pytest.mark.parametrize("signal", ["uniform:-5,10", "normal:1+-1"])
def test_a_signal_hypothesis_is_never_cut(run, signal):
    assert "but the strength from 0" in run(f"bayes-factor {COUNT} --strength {signal}", code=2).stderr


def test_both_ends_of_a_custom_range_count():
    model = rp.CustomModel(
        lambda k, p: stats.binom.logpmf(k, 10, p), lambda p, rng: rng.binomial(10, p), support=(0, 1)
    )
    for prior in (stats.uniform(0, 2), stats.Uniform(a=0, b=2)):
        with pytest.raises(rp.InputError, match="give one from 0 to 1"):
            rp.posterior(model, 3, prior)
    cut = f"{100 * np.exp(-2):.3g}% of its probability lay above"
    for prior in (rp.Gamma(0.5, 0.5), stats.expon(0, 0.5)):
        assert any(cut in note for note in rp.posterior(model, 3, prior).notes)


def test_a_prior_that_a_stated_signal_leaves_unused_gets_a_warning(run):
    assert "--prior has no effect" in run(f"bayes-factor {COUNT} --strength 2 --prior uniform:0,5").stderr
