"""What the studies ask of engines must also come through those that wrap another."""

import pickle

import numpy as np
import pytest
from studies.study_oracles import one_bin
from studies.test_correlated import on_off

import refprior as rp
from refprior.engines.protocol import Engine, Sampling
from refprior.engines.select import engine_for
from refprior.studies.excess import expected_excess
from refprior.studies.populations import population_for
from refprior.studies.repeated import repeated


@pytest.fixture
def saved(tmp_path):
    rp.save_prior(rp.prior(rp.CountingModel(1, 20)), tmp_path / "prior.json")
    return rp.load_prior(tmp_path / "prior.json")


def test_a_saved_priors_engine_passes_on_every_capability(saved):
    engine = engine_for(one_bin(1.0, 0.2), saved)
    assert {name for name, member in vars(Engine).items() if callable(member)} <= vars(type(engine)).keys()
    assert pickle.loads(pickle.dumps(engine)).exact_counts().bins == 1


def test_a_workspace_has_an_expected_significance_under_a_saved_prior(saved):
    model, observed = on_off()
    model = model.with_control_channels("control")
    found = expected_excess(model, observed, saved, strength=15.0, workers=1)
    exact = expected_excess(rp.CountingModel(1.0, rp.Gamma.from_count(80, 0.25)), strength=15.0)
    assert found == pytest.approx(exact, abs=4 * found.error + 0.2)  # One more count moves Z by 0.17.


def test_a_bound_that_binds_in_any_repetition_is_named(tmp_path):
    lines = ["imax 1", "jmax 1", "kmax *", "bin a", "observation 50", "bin a a", "process s b", "process 0 1"]
    (tmp_path / "card.txt").write_text("\n".join([*lines, "rate 10 30", "k rateParam a b 1 [0,2]", ""]))
    single = engine_for(rp.load(tmp_path / "card.txt")[0])
    twice, _ = repeated(single, population_for(single, name="fixed"), 2)
    for counts, bounds in ([[40], [45]], []), ([[40], [90]], ["k at 2"]):
        assert list(twice.marginal(np.array(counts, float), Sampling(0.04)).binding_bounds()) == bounds


def test_the_averaged_bayes_factor_gives_free_normalisations_the_flat_prior():
    # Three control events and an equal exposure: the flat prior on k makes the background gamma(4).
    def sample(name, factor):
        return {
            "name": name,
            "data": [1.0],
            "modifiers": [{"name": factor, "type": "normfactor", "data": None}],
        }

    workspace = {
        "version": "1.0.0",
        "channels": [
            {"name": "control", "samples": [sample("b", "k")]},
            {"name": "search", "samples": [sample("s", "mu"), sample("b", "k")]},
        ],
        "observations": [{"name": "control", "data": [3]}, {"name": "search", "data": [10]}],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
    }
    found = rp.look_elsewhere({"a": rp.load(workspace)}, "flat", signal=6.0, workers=1).bayes_factor.log_value
    k = np.linspace(0, 60, 6001)
    signal, null = (np.sum(k**3 * (k + s) ** 10 * np.exp(-2 * k - s)) for s in (6.0, 0.0))
    assert found == pytest.approx(np.log(signal / null), abs=4 * found.error)
    assert found.error < 0.06  # The prior 1/√k would give 0.3 more.
