"""Each sample's yields, against closed forms and against the likelihood's own totals."""

import numpy as np
import pytest
from scipy import stats

import refprior as rp
from refprior.models.priors import Normal
from refprior.models.template.spec import Channel, LogNormal, PooledError, Sample, Spec

PEAK, FALLING = stats.norm(125, 2), stats.expon(0, 40)


def draws(model, size=5):
    rng = np.random.default_rng(1)
    return model.central_nuisances() * rng.uniform(0.9, 1.1, (size, len(model.nuisance_names))) + 0.3


def assert_totals(model, observed, values):
    channels = model.sample_yields(observed, values)
    signal, background = model.yields(values)
    np.testing.assert_allclose(np.hstack([c.signal for c in channels]), signal, rtol=1e-11, atol=1e-12)
    np.testing.assert_allclose(np.hstack([c.background for c in channels]), background, rtol=1e-11)
    np.testing.assert_array_equal(np.hstack([c.counts for c in channels]), observed)
    assert [label for c in channels for label in c.labels] == list(map(model.bin_name, range(model.bins)))
    return channels


def test_a_workspace(workspace):
    model, observed = rp.load(workspace)
    assert_totals(model, observed, draws(model))
    at = dict.fromkeys(model.nuisance_names, 0.0) | {"k_top": 2, "jes": 1, "stat_SR[0]": 1.1, "stat_SR[1]": 1}
    search, _, control = model.sample_yields(None, list(at.values()))
    assert [(s.name, s.signal) for s in search.samples] == [
        ("signal", True),
        ("top", False),
        ("fakes", False),
    ]
    np.testing.assert_allclose([s.yields[0] for s in search.samples], [[3.6, 7.2], [52.8, 18], [4, 2]])
    np.testing.assert_allclose(control.samples[0].yields, [[408]])
    assert np.isnan(search.counts).all() and search.edges is None


def test_a_pooled_error_is_shared_by_variance():
    first = Sample("a", [100.0], [LogNormal("k", 2.0, 0.5), PooledError(["mc"], [1.5])])
    second = Sample("b", [50.0], [PooledError(["mc"], [4.0])])
    model = rp.TemplateModel(Spec([Channel("c", [first, second])], {"k": Normal(), "mc": Normal()}))
    (channel,) = model.sample_yields([1], [1.0, 2.0])
    np.testing.assert_allclose([s.yields[0, 0] for s in channel.samples], [200 + 18 / 5, 50 + 32 / 5])


def test_published_models_add_up_and_have_their_edges(public_data):
    import uproot

    folder = public_data / "combine/tutorials/longexercise"
    model, observed = rp.load(folder / "datacard_part3.txt", mass=200)
    (channel,) = assert_totals(model, observed, draws(model))
    with uproot.open(folder / "datacard_part3.shapes.root") as file:
        edges = file["signal_region/data_obs"].axis().edges()
    np.testing.assert_allclose(channel.edges, np.column_stack([edges[:-1], edges[1:]]))
    model, observed = rp.load(
        public_data / "histfactory_xml/xmlimport_input/config/examples/example_DataDriven.xml"
    )
    assert all(c.edges.shape == (2, 2) for c in assert_totals(model, observed, draws(model)))


@pytest.mark.parametrize(
    "text",
    [
        "low,high,observed,top,top_error,signal\n0,10,9,8,1,1\n10,30,4,5,0,2\n30,inf,1,2,1,3\n",
        "region,observed,top,top_error,signal\n0-10,9,8,1,1\n10-30,4,5,0,2\n>30,1,2,1,3\n",
    ],
)
@pytest.mark.parametrize("options", [{}, {"systematics": {"lumi": 0.1}}])
def test_a_table_keeps_its_edges(write, text, options):
    model, observed = rp.load(write("table.csv", text.replace("top", "background")), **options)
    (channel,) = model.sample_yields(observed, model.central_nuisances())
    np.testing.assert_array_equal(channel.edges, [[0, 10], [10, 30], [30, np.inf]])
    np.testing.assert_allclose([channel.signal[0], channel.background[0]], [[1, 2, 3], [8, 5, 2]])


def test_events_in_chosen_bins_across_a_gap():
    model = rp.UnbinnedModel(2.0, rp.Gamma(50, 5), [(100, 120), (124, 160)], PEAK, FALLING)
    (channel,) = model.sample_yields([101, 119, 126, 126.5, 159], [[40], [60]], bins=[90, 110, 126, 150])
    np.testing.assert_array_equal(channel.edges, [[100, 110], [110, 120], [124, 126], [126, 150]])
    np.testing.assert_array_equal(channel.counts, [1, 1, 0, 2])
    for sample, shape, totals in zip(channel.samples, (PEAK, FALLING), ([2, 2], [40, 60]), strict=True):
        shares = np.diff(shape.cdf(channel.edges)).T / np.diff(shape.cdf(model.window.ranges[0])).sum()
        np.testing.assert_allclose(sample.yields, np.outer(totals, shares), atol=1e-8)
    with pytest.raises(rp.InputError, match="0 of the bins lie in the window"):
        model.sample_yields(None, [40], bins=[0, 1])


def test_a_combination_names_its_parts(workspace):
    events = rp.UnbinnedModel(2.0, rp.Gamma(50, 5), (100, 160), PEAK, FALLING)
    template, counts = rp.load(workspace)
    model = rp.JointModel({"mass": events, "count": rp.CountingModel(1, rp.Gamma(3, 1)), "bins": template})
    values = draws(model)
    channels = model.sample_yields([[120.0], 4, counts], values, bins={"mass": 3})
    assert [(c.name, len(c.labels)) for c in channels] == [
        ("mass", 3),
        ("count", 1),
        ("SR", 2),
        ("VR", 1),
        ("CR", 1),
    ]
    for side, rates in zip(("signal", "background"), model.cell_rates(values), strict=True):
        np.testing.assert_allclose(sum(getattr(c, side).sum(axis=1) for c in channels), rates.sum(axis=1))
    with pytest.raises(rp.InputError, match="no channel matches 'mas'"):
        model.sample_yields(None, values, bins={"mas": 3})
