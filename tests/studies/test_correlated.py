"""Studies of workspaces: control channels, blinding and the comparison of methods."""

import numpy as np
import pytest
from scipy import stats
from studies.study_oracles import one_bin, within

import refprior as rp
from refprior.models.combination import as_spec

EQUIVALENT = rp.CountingModel(1.0, rp.Gamma.from_count(80, 0.25))


def on_off(count=20):
    """A signal region whose background is a quarter of a control region's 80 events."""

    def sample(name, value, factor):
        return {
            "name": name,
            "data": [value],
            "modifiers": [{"name": factor, "type": "normfactor", "data": None}],
        }

    return rp.load(
        {
            "version": "1.0.0",
            "channels": [
                {"name": "control", "samples": [sample("background", 80.0, "k")]},
                {"name": "search", "samples": [sample("signal", 1.0, "mu"), sample("background", 20.0, "k")]},
            ],
            "observations": [{"name": "control", "data": [80]}, {"name": "search", "data": [count]}],
            "measurements": [{"name": "only", "config": {"poi": "mu", "parameters": []}}],
        }
    )


def controlled(count=20):
    model, observed = on_off(count)
    return model.with_control_channels("control"), observed


def test_toys_conditioned_on_a_control_region_give_the_equivalent_prior_s_bands():
    found = rp.expected_limits(*controlled(), toys=80)
    assert found.ensemble == "prior"
    assert all(map(within, found.limits, rp.expected_limits(EQUIVALENT).limits))


def test_blind_results_do_not_depend_on_the_signal_region():
    model, observed = controlled()
    hidden = [np.where(model.control_bins, observed, count) for count in (0, 500, np.nan)]
    first, *others = (rp.expected_limits(model, counts, blind=True, toys=20).as_dict() for counts in hidden)
    assert all(other == first for other in others)


def test_free_parameters_get_postfit_toys_and_cannot_be_blinded():
    found = rp.expected_limits(*on_off(), toys=20)
    assert found.ensemble == "postfit"
    for choice in ({"blind": True}, {"ensemble": "prior"}):
        with pytest.raises(rp.InputError, match="control"):
            rp.expected_limits(*on_off(), **choice)


def test_calibration_with_a_control_region_reaches_five_sigma():
    found = rp.calibrated_search(rp.posterior(*controlled(52)), 0.999, rule="calibrated", toys=200)
    exact = rp.calibrate(EQUIVALENT, 52)
    assert exact.z > 5
    assert within(found.calibration.z, exact.z) and found.discovery


def test_compare_swaps_the_priors_of_free_normalisations():
    found = rp.compare(*on_off(26))
    flat_control = rp.CountingModel(1.0, rp.Gamma.from_count(80.5, 0.25))
    for key, model, prior in (
        ("method1", EQUIVALENT, "method1"),
        ("flat_reference_normalisations", EQUIVALENT, "flat"),
        ("flat", flat_control, "flat"),
        ("method1_flat_normalisations", flat_control, "method1"),
    ):
        assert within(found.limits[key], rp.posterior(model, 26, prior).upper_limit())
    assert "control" in found.missing["method2"]
    assert found.limits["cls_asymptotic"] == pytest.approx(found.limits["flat"], rel=0.05)


def test_compare_says_why_a_method_gives_no_limit():
    found = rp.compare(one_bin(8, 0.5, 1, 1.5), 0)
    assert "improper" in found.missing["flat"]
    assert "empty" in found.missing["classical"]
    assert found.as_dict()["upper_limits"]["flat"] is None


def test_cls_from_toys_equals_the_exact_one():
    shape, yields = stats.uniform(0, 1), {"signal": rp.Gamma(1, 0.2), "background": rp.Gamma(8, 2)}
    events = rp.UnbinnedModel(**yields, window=(0, 1), signal_shape=shape, background_shape=shape)
    limit = rp.compare(events, np.full(10, 0.5)).limits["cls"]
    assert within(limit, rp.cls_limit(rp.CountingModel(**yields), 10))
    assert limit.error <= 0.02 * limit


def test_postfit_calibration_of_a_template_model_equals_the_exact_one():
    model = one_bin(3, 1)
    found = rp.calibrate(rp.TemplateModel(as_spec(model)), [11], ensemble="postfit", toys=80)
    assert found.weights.weighting == "marginal"
    assert within(found.p_value, rp.calibrate(model, 11, ensemble="postfit").p_value)
