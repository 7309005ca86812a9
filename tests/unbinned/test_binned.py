"""Parametric shapes fitted to binned data."""

import numpy as np
import pytest
from scipy import integrate, special, stats
from unbinned import oracles
from unbinned.oracles import WINDOW, assert_within_error

import refprior as rp
from refprior.scans.description import model_summary

PEAK, FALLING = stats.norm(125, 2), stats.expon(0, 40)
EDGES = np.array([100.0, 118, 123, 126, 140, 160])
COUNTS = np.array([14.0, 2, 7, 9, 5])


def shares(distribution, edges=EDGES):
    masses = -np.diff(distribution.sf(edges))
    return masses / masses.sum()


def binned(bins=EDGES, window=WINDOW, shape=FALLING, background=35.0, **options):
    return rp.UnbinnedModel(1, background, window, PEAK, shape, bins=bins, **options)


def test_the_dijet_function_in_wide_bins_with_a_gap():
    edges = np.array([1100.0, 1130, 2500, 2600, 3500, 7000, 9000])
    dijet = rp.shapes.formula("(1 - x/s)^p1 / (x/s)^(p2 + p3*log(x/s))", s=13000)
    priors = {"p1": stats.uniform(0, 30), "p2": stats.uniform(0, 12), "p3": stats.uniform(-1, 2)}
    window = [(1100, 2500), (2600, 9000)]
    model = rp.UnbinnedModel(1, 1e8, window, stats.norm(3000, 20), dijet, nuisances=priors, bins=edges)
    for p1, p2, p3 in ([9, 5, 0.1], [14, 7, -0.3], [2, 10, 0.8]):

        def function(x, p1=p1, p2=p2, p3=p3):
            return (1 - x / 13000) ** p1 / (x / 13000) ** (p2 + p3 * np.log(x / 13000))

        masses = np.array(
            [integrate.quad(function, *edges[k : k + 2], epsabs=0, epsrel=1e-13)[0] for k in (0, 1, 3, 4, 5)]
        )
        means = 1e8 * masses / masses.sum()
        assert model.layout.cell_rates(np.array([[p1, p2, p3]]))[1][0] == pytest.approx(means, rel=3e-8)
        counts = np.random.default_rng(0).poisson(means)
        expected = stats.poisson.logpmf(counts, means + np.array([0, 0, 50, 0, 0])).sum()
        assert model.log_likelihood(counts, 50.0, [p1, p2, p3]) == pytest.approx(expected, abs=1e-4)


def test_a_moving_sharp_edge_is_integrated_exactly():
    model = binned(shape=lambda start: stats.uniform(start, 30), nuisances={"start": stats.uniform(100, 20)})
    means = model.layout.cell_rates(np.array([[111.37]]))[1][0]
    assert means == pytest.approx(35 * shares(stats.uniform(111.37, 30)), rel=1e-12)


@pytest.mark.parametrize("scale", [1, 3e6])
def test_fixed_shapes_give_the_counting_models_results(scale):
    background = 35 * scale * shares(FALLING)
    counts = COUNTS if scale == 1 else np.random.default_rng(0).poisson(background + 1e4 * shares(PEAK))
    models = binned(background=35.0 * scale), rp.CountingModel(shares(PEAK), background)
    found, expected = (rp.posterior(model, counts) for model in models)
    assert found.upper_limit() == pytest.approx(expected.upper_limit(), rel=1e-6)
    found, expected = (rp.significance(model, counts) for model in models)
    assert found.brc == pytest.approx(expected.brc, rel=1e-5)


def test_fine_bins_approach_the_unbinned_limit():
    events = oracles.toy_events(3, 200, (15, 125, 2))
    models = [binned(bins, background=rp.Gamma(200, 30)) for bins in (None, 12, 120, 6000)]
    limits = np.array([rp.posterior(model, model.select(events)).upper_limit() for model in models])
    gaps = np.abs(limits[1:] / limits[0] - 1)
    assert gaps[0] > gaps[1] > gaps[2]
    assert gaps[2] < 3e-4


@pytest.mark.parametrize("total", [40, 1e8])
def test_a_free_slope_and_yield_against_a_grid(total):
    edges = np.linspace(100, 160, 13)
    counts = np.random.default_rng(2).poisson(
        total * shares(FALLING, edges) + total**0.5 * shares(PEAK, edges)
    )
    prior, yields = stats.uniform(-0.1, 0.13), rp.Gamma(total, 0.3 * total)
    model = binned(edges, shape=rp.shapes.exponential(prior), background=yields)
    slopes = np.linspace(*np.clip(-0.025 + np.array([-0.7, 0.7]) / total**0.5, -0.1, 0.03), 60)
    amounts = np.linspace(max(1, total - 9 * total**0.5), total + 9 * total**0.5, 61)
    (slope, amount), weights = oracles.product_rule(
        (slopes, integrate.simpson(np.eye(60))),
        (amounts, stats.gamma(1 / 0.09, 0, 0.09 * total).pdf(amounts)),
    )
    masses = np.diff(np.exp(np.outer(slope, edges)))
    signal, background = shares(PEAK, edges), amount[:, None] * masses / masses.sum(axis=1, keepdims=True)
    strengths, logs = oracles.grid(8 * total**0.5, 61), []
    for strength in strengths:
        means = strength * signal + background
        terms = -special.kl_div(counts, means).sum(axis=1) + 0.5 * np.log((signal**2 / means).sum(axis=1))
        logs.append(special.logsumexp(terms, b=weights))
    assert_within_error(
        rp.posterior(model, counts).upper_limit(), oracles.quantile(strengths, np.array(logs))
    )


def test_it_joins_events_and_is_fitted_in_its_own_bins():
    nuisances = {"slope": stats.norm(-0.025, 0.01)}
    parts = [
        binned(bins, shape=rp.shapes.exponential("slope"), nuisances=nuisances) for bins in (EDGES, None)
    ]
    joint = rp.JointModel(parts)
    assert joint.nuisance_names == ("slope",)
    counts, events = joint.simulate(1e4, joint.central_nuisances(), np.random.default_rng(0))
    means = 1e4 * shares(PEAK) + 35 * shares(FALLING)
    assert (np.abs(counts - means) < 5 * np.sqrt(means)).all()
    fit = rp.fit_summary(rp.posterior(joint, [COUNTS, events[:30]], tolerance=0.02), draws=400)
    assert [row[1] for row in fit.yields[:5]] == COUNTS.tolist()


def test_a_changed_model_keeps_its_bins_and_a_paper_says_so():
    frozen = binned(shape=rp.shapes.exponential(stats.norm(0, 0.1))).freeze({"*slope": -0.025})
    assert frozen.log_likelihood(COUNTS, 1, []) == pytest.approx(binned().log_likelihood(COUNTS, 1, []))
    assert model_summary(frozen)["binned_shapes"]


def test_data_may_be_counts_or_a_histogram_that_is_finer_and_wider():
    events = oracles.toy_events(1, 300)
    model = binned(window=[(100, 123), (126, 160)])
    every = np.histogram(events, EDGES)[0]
    expected = every[[0, 1, 3, 4]].tolist()
    for data in (expected, every, np.histogram(events, np.arange(90, 171)), model.select(events)):
        assert model.validate(data).tolist() == expected


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: binned([100, 130, 120, 160]), "edge 120 follows 130"),
        (lambda: binned(window=(101, 160)), "an end at 101, which is no edge of a bin"),
        (lambda: binned(2.5), "whole number of equal bins"),
        (lambda: binned().validate([120.0, 130.0]), "2 values but the window has 5 bins"),
        (lambda: binned().validate([1, 2, -3, 4, 5]), "bin 3 is -3"),
        (lambda: binned().validate(np.histogram([], 6, WINDOW)), "no edge at 118"),
        (lambda: rp.UnbinnedModel(1, 1, [WINDOW] * 2, [PEAK] * 2, [FALLING] * 2, bins=3), "2 dimensions"),
    ],
)
def test_refusals(run, message):
    with pytest.raises(rp.InputError, match=message):
        run()


MODEL = """
window = [100, 160]
{data}
[nuisances]
Tau = "gamma:40+-5"
[signal]
yield = 1
shape = "gaussian"
mean = 125
sigma = 2
[background]
yield = 35
shape = "formula"
formula = "exp(-x/Tau) * (1 + A*x)"
parameters.A = 0.01
"""
LISTED = f"bins = {EDGES.tolist()}\n"
ROWS = [f"{low},{high},{n}" for low, high, n in zip(EDGES, EDGES[1:], COUNTS, strict=False)]
TABLE = 'counts = {file = "spectrum.csv", column = "n", low = "from", high = "to"}'


@pytest.fixture
def load(tmp_path):
    def load(data, rows=ROWS, model=MODEL):
        (tmp_path / "spectrum.csv").write_text("\n".join(["from,to,n", *rows]))
        (tmp_path / "model.toml").write_text(model.format(data=data), encoding="utf-8")
        return rp.load(tmp_path / "model.toml")

    return load


@pytest.mark.parametrize(
    "data",
    [
        f"{LISTED}counts.values = {COUNTS.tolist()}",
        f"{LISTED}events.values = {np.repeat(EDGES[:-1], COUNTS.astype(int)).tolist()}",
        LISTED + 'counts = {file = "spectrum.csv", column = "n"}',
        TABLE,
        'counts = {file = "spectrum.root", histogram = "data/mass"}',
    ],
    ids=["values", "events", "column", "table", "histogram"],
)
def test_files_give_the_python_model(load, tmp_path, data):
    if "root" in data:
        with pytest.importorskip("uproot").recreate(tmp_path / "spectrum.root") as file:
            file["data/mass"] = np.append(3.0, COUNTS), np.append(90, EDGES)
    model, counts = load(data)
    expected = binned(shape=lambda x: np.exp(-x / 37) * (1 + 0.01 * x)).log_likelihood(COUNTS, 2.0, [])
    assert counts.tolist() == COUNTS.tolist()
    assert model.log_likelihood(counts, 2.0, [37.0]) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": "counts.values = [1, 2]"}, "counts are given without bins"),
        ({"data": TABLE + "\nevents.values = []"}, "events and counts are both given"),
        ({"rows": ROWS[:2] + ROWS[3:]}, "no row covers 123 to 126"),
        ({"rows": ROWS + ROWS[1:2]}, "two bins overlap at 118"),
        ({"model": MODEL.replace("parameters.A", "A")}, "give the formula's A as parameters.A"),
        ({"model": MODEL.replace("x/Tau", "x/tau")}, "background.formula: tau has no value"),
        ({"model": MODEL.replace("A*x", "A x")}, "background.formula: the formula .* can't be parsed"),
    ],
)
def test_faulty_files_are_refused(load, change, message):
    with pytest.raises(rp.InputError, match=message):
        load(**{"data": TABLE, **change})


def test_polynomials_in_a_file(load):
    start = MODEL.index('shape = "formula"')
    model, _ = load(
        TABLE, model=MODEL[:start].replace("Tau", "#") + 'shape = "Chebyshev"\ncoefficients = [-0.5]'
    )
    t = (EDGES - 130) / 30
    assert model.layout.central_cells[1] == pytest.approx(35 * np.diff(t - t**2 / 4) / 2, rel=1e-12)
