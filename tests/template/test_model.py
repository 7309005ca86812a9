"""Changing a template model, and combining models."""

import copy
import pickle

import numpy as np
import pytest
from scipy import stats

import refprior as rp
from refprior.errors import InputError
from refprior.io.histfactory.reader import read_histfactory
from refprior.models.combination import as_spec
from refprior.models.priors import Fixed, Free, GammaPrior, Normal, Uniform


@pytest.fixture
def model(workspace):
    return read_histfactory(workspace)[0]


def frozen(model, *patterns):
    return set(model.nuisance_names) - set(model.freeze(*patterns).nuisance_names)


def test_freezing_by_name_group_and_wildcard(model):
    assert frozen(model, "stat[1]") == {"stat[1]"}
    assert frozen(model, "stat", "j?s") == {"stat[0]", "stat[1]", "jes"}
    assert frozen(model, "*[0]") == {"stat[0]", "fakes[0]", "closure[0]"}
    held = model.freeze("*").freeze({"jes": 1.0, "k_top": 2.0})
    np.testing.assert_allclose(held.expected_counts(1.0, []), [3.6 + 46.8 + 4, 7.2 + 17.1 + 2, 430, 50])
    with pytest.raises(InputError, match=r"matches 'lumy'.*'lumi'"):
        model.freeze("lumy")


@pytest.mark.parametrize(
    ("given", "prior"),
    [
        (rp.Gamma(2.0, 1.0), GammaPrior(4.0, 2.0, centre=2.0)),
        (stats.gamma(4, scale=0.5), GammaPrior(4.0, 2.0, centre=2.0)),
        (stats.norm(1, 0.5), Normal(1.0, 0.5)),
        (stats.truncnorm(-2, np.inf, 1, scale=0.5), Normal(1.0, 0.5, 0.0)),
        (stats.uniform(1, 2), Uniform(1.0, 3.0)),
        (2, Fixed(2.0)),
    ],
)
def test_replaced_priors(model, given, prior):
    assert model.with_priors({"k_*": given}).spec.parameters["k_top"] == prior


def test_unsupported_prior_is_refused(model):
    with pytest.raises(InputError, match="continuous distribution"):
        model.with_priors({"k_top": stats.poisson(3)})


def test_free_parameters_have_no_prior_draws(model):
    rng = np.random.default_rng(0)
    with pytest.raises(InputError, match=r"'k_top'.*no prior to draw from"):
        model.draw_nuisances(0.0, rng)
    proper = model.with_priors({"k_top": rp.Gamma(1, 0.1), "fakes": 1.0})
    assert proper.simulate(1.0, proper.draw_nuisances(1.0, rng), rng).shape == (4,)
    assert model.with_free_power(0).spec.parameters["k_top"] == Free(power=0)


def test_control_channels(model):
    named = model.with_control_channels("con*")
    assert named.control_bins.tolist() == [False, False, True, True]


def test_data_by_channel_and_pickling(model):
    assert model.validate({"control": [3, 4], "search": [1, 2]}).tolist() == [1, 2, 3, 4]
    with pytest.raises(InputError, match="3 values but the model has 4"):
        model.validate([1, 2, 3])
    assert pickle.loads(pickle.dumps(model)).expected_counts(1, model.central_nuisances())[
        0
    ] == pytest.approx(27)


def only(workspace, index):
    part = copy.deepcopy(workspace)
    part["channels"] = [part["channels"][index]]
    return read_histfactory(part)


def test_combined_channels_are_the_whole_workspace(workspace):
    whole, counts = read_histfactory(workspace)
    control = only(workspace, 1)
    assert not control[0].has_signal
    model, observed = rp.combine(only(workspace, 0), control)
    assert observed.tolist() == counts.tolist()
    assert model.spec.parameters == whole.spec.parameters
    values = dict(zip(whole.nuisance_names, np.linspace(0.8, 1.2, len(whole.priors)), strict=True))
    np.testing.assert_allclose(
        *(m.yields([values[name] for name in m.nuisance_names]) for m in (model, whole))
    )


def test_statistical_errors_of_bins_are_not_shared(workspace):
    model, _ = rp.combine(only(workspace, 0), only(workspace, 0))
    assert model.channel_names == ("search", "search#2")
    assert {"stat[0]", "stat[0]#2", "fakes[0]", "jes"} <= set(model.nuisance_names)
    assert not {"fakes[0]#2", "jes#2"} & set(model.nuisance_names)
    moved = model.freeze("*").freeze({"stat[0]#2": 2.0})
    np.testing.assert_allclose(moved.expected_counts(0.0, []), [24, 10, 48, 10])


def test_conflicting_priors_are_refused_and_ranges_narrowed(workspace):
    model, counts = only(workspace, 0)
    with pytest.raises(InputError, match=r"parameter 'lumi' is .* in input 2"):
        rp.combine((model, counts), (model.with_priors({"lumi": stats.norm(1, 0.1)}), counts))
    with pytest.raises(InputError, match=r"'jes'.*freeze it in both"):
        rp.combine((model, counts), (model.freeze("jes"), counts))
    narrow = model.with_priors({"jes": Normal(low=-4.0, high=4.0)})
    assert rp.combine((model, counts), (narrow, counts))[0].spec.parameters["jes"] == Normal(
        low=-4.0, high=4.0
    )
    with pytest.raises(InputError, match="input 2 has no observed"):
        rp.combine((model, counts), (model, None))
    with pytest.raises(InputError, match="takes pairs"):
        rp.combine(model, counts)


def test_counting_models_combine(workspace):
    first = rp.CountingModel(rp.Gamma([1, 2], [0.1, 0.2]), {"top": rp.Gamma([3, 4], [1, 0])})
    second = rp.CountingModel(5.0, {"fakes": rp.Gamma(6, 2)})
    model, observed = rp.combine((first, [1, 2]), (second, 3))
    assert isinstance(model, rp.CountingModel)
    assert (model.means.tolist(), observed.tolist()) == ([[1, 3, 0], [2, 4, 0], [5, 0, 6]], [1, 2, 3])

    mixed, _ = rp.combine((first, [1, 2]), only(workspace, 0), (first, [1, 2]))
    assert len(mixed.priors) == 2 * 3 + len(only(workspace, 0)[0].priors)
    np.testing.assert_allclose(mixed.expected_counts(1.0, mixed.central_nuisances()), [4, 6, 27, 16, 4, 6])


@pytest.mark.parametrize("split", [False, True])
def test_counting_model_as_template_has_the_same_law(split):
    counting = rp.CountingModel(rp.Gamma([1, 2], [0.1, 0.5]), rp.Gamma([3, 4], [1, 0]))
    model = rp.TemplateModel(as_spec(counting, split))
    assert model.nuisance_names == counting.nuisance_names
    factors, means, counts = np.array([0.9, 1.3, 0.6]), counting.central_nuisances(), np.array([2.0, 7.0])
    assert model.log_likelihood(counts, 1.5, factors) == pytest.approx(
        counting.log_likelihood(counts, 1.5, factors * means)
    )
    np.testing.assert_allclose(model.prior_sds * means, [0.1, 1, 0.5])


@pytest.mark.parametrize(
    ("options", "prior"),
    [
        ({"freeze": ["lumi"]}, Fixed(1.0)),
        ({"freeze": {"lu*": 1.1}}, Fixed(1.1)),
        ({"priors": {"lumi": stats.norm(1, 0.05)}}, Normal(1.0, 0.05)),
    ],
)
def test_the_options_that_a_conflict_advises_settle_it(workspace, options, prior):
    held = copy.deepcopy(workspace)
    held["measurements"][0]["config"]["parameters"][0]["fixed"] = True
    with pytest.raises(InputError, match=r"--freeze lumi=1\).*--nuisance-prior lumi="):
        rp.load(held, workspace, freeze="jes")
    assert rp.load(held, workspace, **options)[0].spec.parameters["lumi"] == prior


def test_a_parameter_frozen_at_two_values_needs_one(workspace):
    held = copy.deepcopy(workspace)
    held["measurements"][0]["config"]["parameters"][0] |= {"fixed": True, "inits": [1.2]}
    with pytest.raises(InputError, match=r"--freeze lumi=1\.2"):
        rp.load(held, workspace, freeze="lumi")


@pytest.mark.parametrize(
    "options",
    [{"poi": 3}, {"measurement": ["main"]}, {"priors": ["jes"]}, {"freeze": 1}, {"member": 2}],
)
def test_an_option_of_the_wrong_type_is_refused_by_name(workspace, options):
    with pytest.raises(InputError, match=f"^{next(iter(options))} is .*; give"):
        rp.load(workspace, **options)
