"""The discovery rules, and that studies claim what searches claim."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from profile_ratio import binomial_z
from scipy import stats
from studies.study_oracles import count_probabilities, one_bin, within
from studies.test_correlated import EQUIVALENT, controlled, on_off

import refprior as rp
from refprior.cli.application import main
from refprior.engines.sampled.marginal import SampledMarginal
from refprior.models.priors import Normal
from refprior.models.template.spec import Channel, LogNormal, Sample, Spec

LOOSE = one_bin(100, 30, 1, 0)
COUNTS = stats.nbinom((100 / 30) ** 2, 100 / (100 + 30**2))
FIRST_CLAIM = int(COUNTS.isf(2.8e-7)) + 1


def test_a_loose_background_s_three_sigma_excess_is_a_discovery_only_by_the_talk_s_rule():
    default, talk = rp.search(LOOSE, 240), rp.search(LOOSE, 240, rule="intrinsic")
    assert 3 < stats.norm.isf(COUNTS.sf(239)) < 4
    assert (default.discovery, talk.discovery) == (False, True)
    assert (default.as_dict()["discovery_rule"], talk.rule) == ("confirmed", "intrinsic")
    assert default.verdict.startswith("Excess, but no discovery claim: the significance is 3.36σ")
    assert "is below" in default.verdict and talk.verdict.startswith("Discovery by this rule alone")
    assert str(default).startswith("Excess") and default.report().html().startswith("<div><p><b>Excess")


@pytest.mark.parametrize("rule", ["confirmed", "calibrated"])
def test_the_first_count_claimed_is_the_first_past_five_sigma(rule):
    claims = [rp.search(LOOSE, n, rule=rule).discovery for n in (FIRST_CLAIM - 1, FIRST_CLAIM)]
    assert claims == [False, True]
    found = rp.coverage(LOOSE, [200], "search", rule=rule)
    assert found.false_discovery_rate == pytest.approx(COUNTS.sf(FIRST_CLAIM - 1), rel=1e-6)
    reach = rp.discovery_strength(LOOSE, rule=rule).strength
    assert count_probabilities(LOOSE, reach, FIRST_CLAIM).sum() == pytest.approx(0.5, abs=1e-6)


def test_studies_use_the_default_rule_unless_told():
    rates = [rp.coverage(LOOSE, [0], "search", **o).false_discovery_rate for o in ({}, {"rule": "intrinsic"})]
    assert rates[0] <= 2.8e-7 and rates[1] == pytest.approx(9e-4, rel=0.1)
    chance = rp.expected_significance(LOOSE, 200).discovery_probability
    assert chance == pytest.approx(1 - count_probabilities(LOOSE, 200, FIRST_CLAIM).sum(), rel=1e-6)


def test_a_free_normalisation_needs_no_control_channel_for_a_discovery():
    found = rp.search(*on_off(70))
    assert found.discovery and within(found.significance.z_pp, binomial_z(70, 80, 0.2))


def test_a_search_answers_without_z_pp_and_hides_no_excess(monkeypatch):
    monkeypatch.setattr("refprior.engines.null_test.poisson.PoissonEnsemble.seeds", lambda *_: None)
    channels = [Channel("SR", [Sample("s", [1.0], signal=True), Sample("b", [16.0])])]
    channels.append(Channel("other", [Sample("b", [5.0], [LogNormal("t", 1.1, 0.9)])]))
    model = rp.TemplateModel(Spec(channels, {"t": Normal()}))
    default, talk = (rp.search(model, [186, 5], rule=rule) for rule in ("confirmed", "intrinsic"))
    figures = default.as_dict()
    assert figures["z_pp"] is None and (default.discovery, talk.discovery) == (False, True)
    assert figures["z_profile"] == pytest.approx(np.sqrt(2 * (186 * np.log(186 / 16) - 170)), abs=0.01)
    assert "imitate" in figures["z_pp_refusal"] and "imitate" in str(default)
    assert default.verdict.startswith(
        "Large excess, but no discovery claim: the asymptotic significance is 23.9"
    )
    assert "Z_PP has no value" in default.verdict and "Z_PP has no value" in talk.verdict


def test_a_free_normalisation_does_not_turn_three_sigma_into_a_discovery(write):
    lines = ["imax 2", "jmax *", "kmax *", "bin SR CR", "observation 240 100", "bin SR SR SR CR"]
    lines += ["process sig fakes top top", "process 0 1 2 2", "rate 10 100 1 100"]
    card = write("card.txt", "\n".join([*lines, "fakes gmM - 0.3 - -", "top rateParam * top 1"]))
    found = json.loads(CliRunner().invoke(main, ["search", str(card), "--json"]).stdout)
    assert found["z_brc"] > 5 and found["discovery"] is False


def test_studies_decide_as_the_test_of_each_toy_would():
    """With a loose background Z_PP decides, and in two like bins it is that of their sum."""
    halves = rp.TemplateModel(
        Spec(
            [
                Channel(
                    "SR",
                    [
                        Sample("s", [0.5] * 2, signal=True),
                        Sample("b", [50.0] * 2, [LogNormal("t", 1.3, 1 / 1.3)]),
                    ],
                )
            ],
            {"t": Normal()},
        )
    )
    t, counts = np.linspace(-8, 8, 801), np.arange(900)[:, None]
    weights = stats.norm.pdf(t) / stats.norm.pdf(t).sum()
    z = stats.norm.isf(np.minimum(stats.poisson.sf(counts - 1, 100 * 1.3**t) @ weights, 1))
    chances = stats.poisson.pmf(counts, 100 * 1.3**t + 290) @ weights
    found = rp.expected_significance(halves, 290, toys=40, workers=1)
    assert within(found.discovery_probability, chances[z > 5].sum()) and 0.2 < chances[z > 5].sum() < 0.8
    assert all(map(within, found.z_pp[1:4], z[np.cumsum(chances).searchsorted([0.1587, 0.5, 0.8413])]))


def test_studies_give_no_number_for_a_rule_that_can_never_claim(monkeypatch):
    monkeypatch.setattr("refprior.engines.null_test.poisson.PoissonEnsemble.seeds", lambda *_: None)
    model, observed = on_off()
    with pytest.raises(rp.InputError, match="never claims a discovery"):
        rp.discovery_strength(model, observed)
    with pytest.raises(rp.InputError, match="never claims a discovery"):
        rp.coverage(model, [60], "search", observed=observed)
    default, talk = (
        rp.expected_significance(model, 80, observed, rule=rule, toys=20)
        for rule in ("confirmed", "intrinsic")
    )
    assert default.discovery_probability is None and default.as_dict()["discovery_probability"] is None
    assert "No discovery could be claimed" in str(default) and "imitate any signal" in default.notes[0]
    assert default.z_brc == talk.z_brc and talk.discovery_probability > 0.9


@pytest.fixture
def binding_bound(monkeypatch):
    monkeypatch.setattr(SampledMarginal, "binding_bounds", lambda self: ["k at 10"])


@pytest.mark.parametrize("rule", ["confirmed", "intrinsic", "calibrated"])
def test_no_rule_s_discovery_rests_on_a_declared_bound(binding_bound, monkeypatch, rule):
    # test_correlated.py shows that this model's toys give the exact calibration.
    exact = rp.calibrate(EQUIVALENT, 45)
    monkeypatch.setattr("refprior.studies.calibration.calibration_of", lambda *_, **__: exact)
    found = rp.calibrated_search(rp.posterior(*controlled(45)), 0.999, rule=rule)
    assert min(found.significance.z_pp, found.significance.z_brc) > 3.1 and not found.discovery
    assert rule != "calibrated" or found.calibration.z > 3.1
    assert "k at 10" in found.verdict and "widen" in found.verdict
    assert any("k at 10" in note for note in found.significance.as_dict()["notes"])


def test_studies_withhold_the_claims_that_rest_on_a_bound(binding_bound):
    model, observed = controlled()
    found = rp.expected_significance(model, 90, observed, toys=20, workers=1)
    assert found.discovery_probability == 0 and "20 of 20 toys" in found.notes[0]
    with pytest.raises(rp.InputError, match="declared bound"):
        rp.discovery_strength(model, observed, workers=1)


def test_an_unknown_rule_is_refused():
    with pytest.raises(rp.InputError, match="choose 'confirmed'"):
        rp.search(LOOSE, 240, rule="both")


def test_the_command_has_the_same_default():
    def run(*more):
        return CliRunner().invoke(main, ["search", "-n", "240", "-b", "100+-30", *more]).stdout

    assert json.loads(run("--json"))["discovery"] is False
    assert json.loads(run("--json", "--rule", "intrinsic"))["discovery"] is True
    assert "not confirmed" in run("--each")


def test_the_calibrated_rule_in_two_like_bins_is_that_of_their_sum():
    whole, halves = one_bin(6, 0, 1, 0), rp.CountingModel([0.5, 0.5], [3, 3])
    exact, toys = (
        rp.coverage(m, [16], "search", rule="calibrated", toys=n) for m, n in ((whole, None), (halves, 100))
    )
    assert within(toys.discovery[0], exact.discovery[0]) and within(toys.coverage[0], exact.coverage[0])
    assert within(toys.false_discovery_rate, exact.false_discovery_rate)


def test_the_calibrated_rule_refuses_to_refit_every_toy():
    with pytest.raises(rp.InputError, match="name the control channels"):
        rp.discovery_strength(*on_off(), rule="calibrated")
