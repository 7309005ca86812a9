"""Asimov data, toys and blind windows, against closed forms, and against changes of the hidden data."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import optimize, stats

import refprior as rp
from refprior import asimov, toy
from refprior.cli import main
from refprior.models.priors import Free, Normal

WINDOW, PEAK, FALLING = (100, 160), stats.norm(125, 2), stats.expon(0, 40)
EVENTS = FALLING.ppf(np.random.default_rng(3).uniform(*FALLING.cdf(WINDOW), 60))
OUTSIDE = EVENTS[(EVENTS < 120) | (EVENTS > 130)]


def share(shape, low, high):
    return np.diff(shape.cdf([low, high]))[0] / np.diff(shape.cdf(WINDOW))[0]


def peak_model(background, signal=PEAK, **more):
    return rp.UnbinnedModel(3.0, background, WINDOW, signal, FALLING, **more)


def test_asimov_counts(workspace):
    model, observed = rp.load(workspace, asimov="mu=2,closure=1", mask="VR")
    np.testing.assert_allclose(observed, [30, 22, 65, 230])
    assert "not real" in model.notes[-2] and "nominal values: k_top" in model.notes[-2]
    np.testing.assert_allclose(rp.load(workspace, asimov=0)[1], [24, 10, 60, 230])


def test_free_normalisations_come_from_the_control_channels_alone(workspace):
    options = {"asimov": {"r": 1}, "control_channels": "CR"}
    np.testing.assert_allclose(rp.load(workspace, **options)[1], [31, 17.6, 70, 270], rtol=1e-4)
    before = rp.load(workspace, **options)[1], rp.load(workspace, toy=1, control_channels="CR")[1]
    workspace["observations"][0]["data"], workspace["observations"][1]["data"] = [900, 0], [1]
    after = rp.load(workspace, **options)[1], rp.load(workspace, toy=1, control_channels="CR")[1]
    np.testing.assert_array_equal(before, after)


def test_toys_follow_the_prior_predictive():
    model = rp.CountingModel(10, rp.Gamma(50, 10))
    counts = np.ravel([toy(model, 2, seed=seed)[1] for seed in range(500)])
    assert counts.mean() == pytest.approx(70, abs=3 * (170 / 500) ** 0.5)
    assert counts.var() == pytest.approx(170, rel=3 * (2 / 500) ** 0.5)
    other = rp.CountingModel(rp.Gamma(3, 1), rp.Gamma(50, 10))
    assert all(toy(model, seed=seed)[1] == toy(other, seed=seed)[1] for seed in range(5))


def test_a_custom_model_has_toys_but_no_asimov_data():
    model = rp.CustomModel(
        lambda x, mu, b: stats.norm.logpdf(x, mu + b), lambda mu, rng, b: mu + b, nuisances={"b": Normal()}
    )
    assert toy(model, 2, {"b": 0.5})[1] == 2.5
    with pytest.raises(rp.InputError, match="no Asimov data"):
        asimov(model)


def test_asimov_events_stand_for_narrow_bins():
    model, events = asimov(peak_model(rp.Gamma(50, 5)), 2)
    binned, counts = asimov(peak_model(rp.Gamma(50, 5), bins=1200), 2)
    edges = np.linspace(*WINDOW, 1201)
    wanted = sum(n * np.diff(s.cdf(edges)) / np.diff(s.cdf(WINDOW)) for n, s in ((6, PEAK), (50, FALLING)))
    np.testing.assert_allclose(counts, wanted, rtol=1e-6)
    posterior = rp.posterior(model, events)
    assert posterior.upper_limit() == pytest.approx(rp.posterior(binned, counts).upper_limit(), rel=1e-4)
    assert "Asimov" in posterior.notes[0]
    (channel,) = model.sample_yields(events, [50], bins=47)
    np.testing.assert_allclose(channel.counts, 2 * channel.signal[0] + channel.background[0], rtol=3e-3)


@pytest.mark.parametrize("opaque", [False, True])
def test_the_sidebands_likelihood(opaque):
    shape = (lambda x, scale: np.exp(-x / scale)) if opaque else (lambda scale: stats.expon(0, scale))
    model = rp.UnbinnedModel(3.0, rp.Gamma(50, 5), WINDOW, PEAK, shape, nuisances={"scale": Normal(40, 4)})
    model = model.blind(120, 130)
    np.testing.assert_array_equal(model.validate([*EVENTS, 120, 130]), OUTSIDE)

    def exact(strength, background, scale):
        parts = ((3 * strength, PEAK), (background, stats.expon(0, scale)))
        rates = sum(n * s.pdf(OUTSIDE) / np.diff(s.cdf(WINDOW)) for n, s in parts)
        return np.log(rates).sum() - sum(n * (1 - share(s, 120, 130)) for n, s in parts)

    ours = model.log_likelihood(OUTSIDE, 7, [60, 33]) - model.log_likelihood(OUTSIDE, 0, [45, 44])
    assert ours == pytest.approx(exact(7, 60, 33) - exact(0, 45, 44), abs=1e-6)
    (channel,) = model.sample_yields(EVENTS, [60, 33], bins=[100, 125, 160])
    np.testing.assert_array_equal(np.isnan(channel.counts), channel.masked)
    assert channel.background[0, channel.masked].sum() == pytest.approx(
        60 * share(stats.expon(0, 33), 120, 130)
    )


def test_a_blind_window_takes_whole_bins():
    model = peak_model(rp.Gamma(50, 5), bins=12).blind(121, 129)
    assert model.blinded == (120, 130) and model.validate(np.arange(12)).tolist() == [
        0,
        1,
        2,
        3,
        *range(6, 12),
    ]
    plain = peak_model(rp.Gamma(50, 5), bins=12).expected_data(1, [55])
    np.testing.assert_allclose(model.expected_data(1, [55]), np.delete(plain, [4, 5]))


def test_asimov_events_take_free_parameters_from_the_sidebands():
    shape = rp.UnbinnedModel(
        3.0,
        Free(10),
        WINDOW,
        PEAK,
        lambda slope: stats.expon(0, 1 / slope),
        nuisances={"slope": Free(0.03, 0.001, 0.2)},
    )

    def profile(slope):
        falling = stats.expon(0, 1 / slope)
        return -np.log(
            falling.pdf(OUTSIDE) / np.diff(falling.cdf(WINDOW)) / (1 - share(falling, 120, 130))
        ).sum()

    best = optimize.minimize_scalar(profile, bounds=(0.001, 0.2), options={"xatol": 1e-8}).x
    model, events = asimov(shape.blind(120, 130), observed=EVENTS)
    assert not model.is_blinded
    wanted = len(OUTSIDE) / (1 - share(stats.expon(0, 1 / best), 120, 130))
    assert events.weights.sum() == pytest.approx(wanted, rel=1e-3)


@pytest.mark.parametrize("signal", [PEAK, stats.uniform(122, 6)])
def test_blind_experiments_cover_the_window(signal):
    from refprior.studies.populations import experiments_for

    model = peak_model(Free(10), signal).blind(120, 130)
    engine, population = experiments_for(model, "method1", [*EVENTS, *[125] * 40], None, blind=True)
    draws = population.nuisances(0.0, 2000, np.random.default_rng(0))
    posterior = stats.gamma(len(OUTSIDE) + 0.5, scale=1 / (1 - share(FALLING, 120, 130)))
    assert (draws.mean(), draws.std()) == pytest.approx((posterior.mean(), posterior.std()), abs=0.7)
    events = population.simulate(0.0, draws[0], np.random.default_rng(0))
    assert not engine.model.is_blinded and (abs(events - 125) < 5).any()


def run(*arguments):
    result = CliRunner().invoke(main, [*arguments, "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_commands_work_without_data(write):
    found = run("limit", "-b", "3+-1", "-s", "2", "--asimov", "r=1.25")
    assert found["upper_limit"] == run("limit", "-n", "5.5", "-b", "3+-1", "-s", "2")["upper_limit"]
    assert "not real" in found["notes"][0]
    rows = run(
        "limit", write("rows.csv", "background,background_error\n3,1\n8,2\n"), "--each", "--asimov", "0"
    )
    assert rows[1]["upper_limit"] == pytest.approx(run("limit", "-n", "8", "-b", "8+-2")["upper_limit"])
    toys = [
        run("limit", "-b", "300", "--toy", "r=9", *more)["upper_limit"]
        for more in ([], ["--seed", "1"], ["--toy-seed", "1"])
    ]
    assert toys[0] != toys[1] == toys[2]


def test_a_scan_notices_the_options(write):
    table = write("grid.csv", "region,observed,background,signal_m1,signal_m2\nSR,9,3,1,2\nVR,20,20,1,1\n")
    limits = [
        rp.scan(table, output="kept", workers=1, **options).column("upper_limit")[0]
        for options in ({}, {"mask": "VR"}, {"mask": "VR", "asimov": 0})
    ]
    alone = rp.CountingModel(1, 3)
    assert limits[0] != limits[1]
    assert limits[1:] == pytest.approx([rp.posterior(alone, n).upper_limit() for n in (9, 3)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"asimov": "sigma=1"}, "neither the strength, which is 'mu', nor a nuisance"),
        ({"asimov": "mu=-1"}, "the strength is -1"),
        ({"asimov": "mu=1,r=2"}, "given twice"),
        ({"asimov": {"k_top": -3}}, "'k_top' is set to -3"),
        ({"asimov": 1, "toy": 1}, "leave one of them out"),
        ({"toy_seed": 1}, "applies to a toy"),
        ({"blind_window": (1, 2)}, "applies to an unbinned model, datacard or RooFit model"),
    ],
)
def test_refusals(workspace, options, message):
    with pytest.raises(rp.InputError, match=message):
        rp.load(workspace, **options)


@pytest.mark.parametrize(
    ("ends", "message"), [((0, 200), "leave sidebands"), ((1, 2), "outside"), ((9, 1), "lower first")]
)
def test_bad_windows(ends, message):
    with pytest.raises(rp.InputError, match=message):
        peak_model(50.0).blind(*ends)


@pytest.mark.parametrize("more", [[], ["--asimov", "r=1"], ["--toy", "r=1"]])
def test_no_output_depends_on_the_events_in_the_window(write, more):
    text = 'window = [100, 160]\n[events]\nfile = "events.csv"\ncolumn = "mass"\n'
    text += '[signal]\nyield = 3\nshape = "gaussian"\nmean = 125\nsigma = 2\n'
    text += '[background]\nyield = "50+-5"\nshape = "exponential"\nslope = -0.025\n'
    outputs = []
    for hidden in ([], [120, 125.5, 126]):
        write("events.csv", "\n".join(["mass", *map(str, [*hidden, *OUTSIDE])]))
        outputs.append(run("limit", write("model.toml", text), "--blind-window", "120,130", *more))
    assert outputs[0] == outputs[1]
