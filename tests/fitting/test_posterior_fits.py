"""Background-only fits, impacts, breakdowns and yields of the posterior, against sums over grids."""

from dataclasses import replace

import numpy as np
import pytest
from fitting import two_regions as oracle
from scipy import stats

import refprior as rp
from refprior.display.plots.fits import told_apart
from refprior.inference.fit.maximum import Impact
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import Channel, LogNormal, Sample, Spec


def agrees(value, error, truth):
    return abs(value - truth) < 4 * error < 0.2 * max(abs(truth), 1)


@pytest.mark.parametrize("kind", ["template", "events", "custom"])
def test_a_background_only_fit(kind):
    model = oracle.template(signal=False) if kind == "template" else getattr(oracle, kind)()
    fit = rp.background_fit(model, np.repeat([0.5, 1.5], (21, 44)) if kind == "events" else [21, 44])
    t, k = np.meshgrid(np.linspace(-4, 6, 101), np.linspace(0.4, 2.4, 101))
    near, far = oracle.means(0, 0, t, k)
    weights = stats.poisson.pmf(21, near) * stats.poisson.pmf(44, far) * stats.norm.pdf(t) / k**0.5

    def moments(values):
        mean = np.average(values, weights=weights)
        return mean, np.average((values - mean) ** 2, weights=weights) ** 0.5

    for name, values in (("t", t), ("k", k)):
        found = fit.means[fit.names.index(name)], fit.sds[fit.names.index(name)]
        assert all(agrees(own, own.error, truth) for own, truth in zip(found, moments(values), strict=True))
    best = [fit.likelihood.parameters[fit.names.index(name)].value for name in oracle.NAMES]
    assert best == pytest.approx(oracle.best((21, 44), {0: 0})[1][1:], abs=1e-3)
    assert (fit.strength, fit.impacts, set(fit.draws)) == (None, (), set(oracle.NAMES))
    with pytest.raises(rp.InputError, match="no strength"):
        fit.breakdown()
    if kind == "custom":
        with pytest.raises(rp.InputError, match="no bins"):
            fit.sample_yields()
        return
    first = fit.sample_yields(bins=[0, 1, 2] if kind == "events" else None).channels[0]
    assert first.counts[0] == 21 and not any(sample.signal for sample in first.samples)
    mean, sd = moments(near)
    assert agrees(first.total.values[0], first.total.values_error[0], mean)
    assert agrees(first.total.sds[0], first.total.sds_error[0], sd)


def test_impacts_and_the_breakdown():
    samples = [Sample("s", [1.0], signal=True), Sample("b", [30.0], [LogNormal("t", 1.4, 1 / 1.4)])]
    model = TemplateModel(Spec([Channel("SR", samples)], {"t": rp.priors.Normal()}))
    fit = rp.fit_summary(rp.posterior(model, [100], "flat"))
    strengths, shifts = np.arange(0.05, 140, 0.1), np.linspace(-6, 6, 241)
    weights = (
        stats.poisson.pmf(100, strengths + 30 * 1.4 ** shifts[:, None]) * stats.norm.pdf(shifts)[:, None]
    )
    shares = weights.sum(axis=1) / weights.sum()
    scores = (shifts - shares @ shifts) / np.sqrt(shares @ (shifts - shares @ shifts) ** 2)
    bend, slope, _ = np.polyfit(scores, weights @ strengths / weights.sum(axis=1), 2, w=shares**0.5)
    (impact,) = fit.up_down_impacts
    assert agrees(impact.up, impact.up.error, bend + slope)
    assert agrees(impact.down, impact.down.error, bend - slope) and impact.up < -1.2 * impact.down

    def quantiles(density):
        return np.interp(stats.norm.cdf([-1, 0, 1]), density.cumsum() / density.sum(), strengths + 0.05)

    (low, middle, high), parts = quantiles(weights.sum(axis=0)), fit.breakdown()
    frozen = np.ptp(quantiles(stats.poisson.pmf(100, strengths + 30 * 1.4 ** (shares @ shifts)))) / 2
    pairs = zip(fit.strength, (middle, high - middle, middle - low), strict=True)
    assert all(agrees(own, own.error, truth) for own, truth in pairs)
    assert agrees(parts.statistical.posterior, parts.statistical.posterior.error, frozen)
    systematic = parts.systematic.posterior
    assert agrees(systematic, systematic.error, np.sqrt((high - low) ** 2 / 4 - frozen**2))


@pytest.fixture(scope="module")
def shapes():
    samples = [Sample("a", [8.0, 4, 2, 1], [LogNormal("t", 1.1, 1 / 1.1)]), Sample("b", [1.0] * 4)]
    channels = [Channel("mass", samples), Channel("other", samples[1:])]
    model = TemplateModel(Spec(channels, {"t": rp.priors.Normal()}))
    return rp.background_fit(model, [9, 5, 4, 0, 1, 2, 1, 1], draws=200)


def test_bins_get_edges_and_are_joined_with_their_correlations(shapes):
    (named,) = shapes.sample_yields("prefit", "ma*", [0, 10, 20, 40, 80]).channels
    assert named.edges[2].tolist() == [20, 40] and named.labels[2] == "mass 20 to 40"
    joined, other = shapes.sample_yields("prefit", bins={"mass": 2}).channels
    assert joined.counts.tolist() == [14, 4] and len(other.counts) == 4
    assert joined.total.sds == pytest.approx(np.array([12, 3]) * (1.1 - 1 / 1.1) / 2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"channels": "mas"}, "no channel matches 'mas'.*'mass'"),
        ({"bins": {"mas": 2}}, "no channel matches 'mas'"),
        ({"bins": [0, 1, 2]}, "mass has 4 bins; give 5 edges"),
        ({"bins": 3}, "can't be joined into 3"),
        ({"bins": [3, 2, 1, 0, -1]}, "rising edges"),
        ({"stage": "postfit"}, "choose 'prefit' or"),
    ],
)
def test_a_bad_choice_of_yields_says_what_to_give(shapes, options, words):
    with pytest.raises(rp.InputError, match=words):
        shapes.sample_yields(**options)


def test_the_stack_stands_on_the_observables_axis(shapes):
    axes = rp.plots.yields(shapes, stage="prefit", channels="mass", bins=[0, 10, 20, 40, 80], per_width=True)
    assert axes.get_xlim() == (0, 80)
    assert axes.containers[0].lines[0].get_xydata().T.tolist() == [[5, 15, 30, 60], [0.9, 0.5, 0.2, 0]]
    lower, upper = (fill.get_paths()[0].vertices[:, 1].max() for fill in axes.collections[1:3])
    assert (lower, upper) == pytest.approx((0.1, 0.9))


@pytest.mark.parametrize(
    ("bins", "label"), [([0, 20, 40, 60, 80], "Events / 20 GeV"), ([0, 10, 20, 40, 80], "Events / bin")]
)
def test_the_yields_axis_gives_the_bins_width(shapes, bins, label):
    axes = rp.plots.yields(shapes, stage="prefit", channels="mass", bins=bins, xlabel="$m$ [GeV]")
    assert axes.get_ylabel() == label


def test_long_names_stay_different():
    names = [f"{'x' * 60}_{middle}_{'y' * 60}" for middle in ("ee", "mm", f"ee{'z' * 70}1", f"ee{'z' * 70}2")]
    labels = told_apart([*names, "short"])
    assert len(set(labels)) == 5 and max(map(len, labels)) < 80 and "_mm_" in labels[1]


def test_a_masked_channel_is_predicted_and_not_judged():
    fit = rp.background_fit(oracle.template().mask("SR"), [300, 44], "flat")
    assert fit.names == ("k",) and [row.name for row in fit.yields] == ["CR"] and fit.p_value > 0.3
    # k has the posterior Gamma(45, 40), and the factor 1.3^t keeps its prior.
    first, second = np.exp(np.log(1.3) ** 2 * np.array([0.5, 2.0]))
    mean = 10 * 45 / 40 * first
    masked = fit.sample_yields()["SR"]
    assert (masked.counts[0], masked.masked[0]) == (300, True)
    assert agrees(masked.total.values[0], masked.total.values_error[0], mean)
    assert agrees(
        masked.total.sds[0], masked.total.sds_error[0], (100 * 45 * 46 / 1600 * second - mean**2) ** 0.5
    )
    best = fit.sample_yields("likelihood")["SR"].total
    assert best.sds[0] == pytest.approx(11 * np.hypot(44**-0.5, (1.3 - 1 / 1.3) / 2), rel=1e-3)
    assert "SR (masked)" in fit.yields_report().text()


def test_events_without_a_background_have_no_background_only_fit():
    with pytest.raises(rp.InputError, match="B has events but no background"):
        rp.background_fit(rp.CountingModel([1, 1], rp.Gamma([2, 0], [1, 0]), labels=["A", "B"]), [1, 1])


def test_a_width_that_rare_draws_rule_is_pointed_out(shapes):
    wild = Channel("VR", [Sample("a", [10.0]), Sample("b", [0.01], [LogNormal("t", 30, 1 / 30)])])
    model = TemplateModel(Spec([Channel("CR", [Sample("a", [5.0])]), wild], {"t": rp.priors.Normal()}))
    assert (
        "interval say more: 10.01 +0." in rp.background_fit(model.mask("VR"), [5, 9]).sample_yields().notes[1]
    )
    assert len(shapes.sample_yields().notes) == 1


@pytest.fixture(scope="module")
def pulled():
    """The strength depends on t, hardly on u, and not at all on the pulled nuisance."""
    errors = [LogNormal("u", 1.001, 1 / 1.001), LogNormal("t", 1.3, 1 / 1.3)]
    search = Channel("SR", [Sample("s", [1.0], signal=True), Sample("b", [30.0], errors)])
    apart = Channel("VR", [Sample("c", [1e4], [LogNormal("far", 1.1, 1 / 1.1)])])
    model = TemplateModel(Spec([search, apart], dict.fromkeys(["u", "far", "t"], rp.priors.Normal())))
    return rp.fit_summary(rp.posterior(*rp.asimov(model, 5, {"far": 4}), "flat", tolerance=0.05), 200)


def test_noise_does_not_decide_the_ranking(pulled):
    noise = Impact(rp.Estimate(50, 20), rp.Estimate(-50, 20))
    nothing = Impact(rp.Estimate(0, 20), rp.Estimate(0, 20))
    impacts = [noise if name == "u" else nothing for name in pulled.names]
    assert pulled.names[replace(pulled, up_down_impacts=impacts).ranking()[0]] == "t"
    impacts[pulled.names.index("u")] = Impact(rp.Estimate(50, 1), rp.Estimate(-50, 1))
    assert pulled.names[replace(pulled, up_down_impacts=impacts).ranking()[0]] == "u"


def test_large_pulls_and_omissions_and_pseudo_data_are_shown(pulled):
    assert pulled.conclusion.endswith("prior widths: far (+4.0).")
    axes = rp.plots.pulls(pulled, most=1)
    assert [label.get_text() for label in axes.get_yticklabels()] == ["t", "far"]
    assert (
        axes.get_legend().get_title().get_text()
        == "Pseudo-data, not real data; 1 of 3 nuisances are not shown"
    )
    assert "Pseudo-data" in rp.plots.correlations(pulled).get_xlabel()
    tables = pulled.sample_yields(), pulled.sample_yields("prefit"), rp.inspect(pulled.engine.model)
    assert all("Pseudo-data" in str(table) and "Observed" not in str(table) for table in tables)
