"""Averages over alternative background functions."""

import json
import math

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import optimize, special, stats

import refprior as rp
from refprior.cli.application import main
from refprior.models.priors import Free, Uniform

EDGES = np.linspace(0, 10, 11)
COUNTS = np.array([62, 55, 41, 47, 52, 40, 30, 33, 24, 29.0])
SIGNAL = np.diff(stats.norm.cdf(EDGES, 4.5, 0.6))


def _alternative(shape, window=(0, 10)):
    return rp.UnbinnedModel(1.0, Free(400.0), window, stats.norm(4.5, 0.6), shape, bins=10)


@pytest.fixture(scope="module")
def model():
    shapes = {"falling": rp.shapes.exponential(Uniform(-0.3, 0.1)), "known": stats.expon(0, 13)}
    return rp.AveragedModel({name: _alternative(shape) for name, shape in shapes.items()})


@pytest.fixture(scope="module")
def post(model):
    return rp.posterior(model, COUNTS, "flat", workers=1)


def _log_likelihood(strength, total, slope):
    shape = np.diff(np.exp(np.multiply.outer(slope, EDGES)))
    means = np.multiply.outer(total, shape / shape.sum(axis=-1, keepdims=True)) + strength * SIGNAL
    return np.log(means) @ COUNTS - means.sum(axis=-1)


def _greatest(with_signal):
    """With the penalties for one free parameter and for two."""
    options = {"method": "Nelder-Mead", "options": {"xatol": 1e-7, "fatol": 1e-9}}
    falling = optimize.minimize(
        lambda p: -_log_likelihood(p[0] * with_signal, *p[1:]), [9, 400, -0.1], **options
    )
    known = optimize.minimize(
        lambda p: -_log_likelihood(p[0] * with_signal, p[1], -1 / 13), [9, 400], **options
    )
    return np.array([-falling.fun - 1.0, -known.fun - 0.5])


@pytest.fixture(scope="module")
def grids():
    """Strengths, and each alternative's marginal likelihood there by the trapezoidal rule."""
    strengths, totals, slopes = (
        np.linspace(0, 80, 161),
        np.linspace(250, 520, 20),
        np.linspace(-0.2, -1e-3, 30),
    )
    logs = [
        [special.logsumexp(_log_likelihood(s, totals, own)) for s in strengths] for own in (slopes, -1 / 13)
    ]
    return strengths, np.exp(logs - np.max(logs, axis=1, keepdims=True))


def _limit(strengths, density):
    sums = np.append(0, np.cumsum(density[1:] + density[:-1]))
    return np.interp(0.95 * sums[-1], sums, strengths)


def test_weights_and_limits_agree_with_direct_fits_and_grids(post, grids):
    strengths, likelihoods = grids
    weights, densities = special.softmax(_greatest(True)), likelihoods / np.trapezoid(likelihoods)[:, None]
    assert 0.2 < weights[0] < 0.8
    for (weight, own), wanted, density in zip(post.alternatives().values(), weights, densities, strict=True):
        assert weight == pytest.approx(wanted, abs=weight.error)
        assert own.upper_limit() == pytest.approx(
            _limit(strengths, density), abs=4 * own.upper_limit().error + 0.01
        )
    limit = post.upper_limit()
    assert limit == pytest.approx(_limit(strengths, weights @ densities), abs=4 * limit.error + 0.01)


def test_the_bayes_factor_and_the_significance_weigh_the_alternatives_without_a_signal(model, post, grids):
    strengths, likelihoods = grids
    factor = rp.bayes_factor(model, COUNTS, 20.0, "flat", workers=1).log_value
    wanted = special.softmax(_greatest(False)) @ (likelihoods[:, strengths == 20] / likelihoods[:, :1])
    assert factor == pytest.approx(math.log(wanted[0]), abs=4 * factor.error + 1e-3)
    tail = post.marginal.background_tail()
    assert tail.root == pytest.approx(
        math.sqrt(2 * (_greatest(True).max() - _greatest(False).max())), abs=2e-3
    )


def test_an_average_is_as_significant_as_the_least_of_the_alternatives_that_carry_weight(model, post):
    own = [part.marginal.background_tail().log_p for _, part in post.alternatives().values()]
    assert own[0] != own[1]
    assert post.marginal.background_tail().log_p == max(own)


@pytest.mark.parametrize(("bump", "discovery"), [(0.0, True), (0.3, False)])
def test_a_function_that_explains_the_excess_prevents_a_discovery(model, bump, discovery):
    other = _alternative(lambda x: np.exp(-x / 12) / 7 + bump * stats.norm.pdf(x, 4.5, 0.6))
    both = rp.AveragedModel({"known": model.alternatives["known"], "other": other})
    found = rp.search(both, (COUNTS + 120 * SIGNAL).round(), workers=1)
    assert found.discovery == discovery
    assert (found.significance.z_pp > 5, found.significance.z_profile > 5) == (discovery, discovery)


def test_cls_profiles_the_alternatives_as_combine_does(model):
    def least(counts, strength):
        def minus(p, slope=None):
            shape = np.diff(np.exp((p[1] if slope is None else slope) * EDGES))
            means = 100 * p[0] * shape / shape.sum() + strength * SIGNAL
            return special.kl_div(counts, means).sum(), means

        fits = [
            (optimize.minimize(lambda p, s=slope: minus(p, s)[0], [4, -0.1], tol=1e-9), slope, penalty)
            for slope, penalty in ((None, 1.0), (-1 / 13, 0.5))
        ]
        return min(
            ((fit.fun + penalty, minus(fit.x, slope)[1]) for fit, slope, penalty in fits), key=lambda f: f[0]
        )

    def root(counts, strength):
        best = optimize.minimize_scalar(
            lambda s: least(counts, s)[0], bounds=(0, 40), options={"xatol": 1e-4}
        )
        return math.sqrt(2 * (least(counts, strength)[0] - best.fun))

    limits, asimov = rp.AsymptoticCLs(model, COUNTS).limits(), least(COUNTS, 0.0)[1]
    assert root(asimov, limits.expected[2]) == pytest.approx(1.95996, abs=2e-3)
    observed, separation = root(COUNTS, limits.observed), root(asimov, limits.observed)
    assert stats.norm.sf(observed) / stats.norm.cdf(separation - observed) == pytest.approx(0.05, rel=5e-3)


def test_the_likelihoods_errors_follow_the_best_alternative_at_each_strength(post):
    def profile(strength):
        fits = [
            optimize.minimize(lambda p: -_log_likelihood(strength, 100 * p[0], p[1]), [4, -0.1], tol=1e-9),
            optimize.minimize(lambda p: -_log_likelihood(strength, 100 * p[0], -1 / 13), [4], tol=1e-9),
        ]
        return np.array([fits[0].fun + 1.0, fits[1].fun + 0.5])

    best, above, below = rp.fit_summary(post, 400).likelihood.strength
    least = -_greatest(True).max()
    rises = [profile(strength).min() - least for strength in (best, best + above, best - below)]
    assert rises == pytest.approx([0, 0.5, 0.5], abs=1e-3)


def test_draws_choose_each_alternative_by_its_weight(model, post):
    joint = post.engine.joint_posterior(post.observed, post.marginal, post.ppf, 800, post.sampling)
    values = joint.nuisances.reshape(800, -1)
    assert values[:, 0].mean() == pytest.approx(post.alternatives()["known"][0], abs=2e-3)
    assert joint.strengths.mean() == pytest.approx(post.mean(), rel=0.08)
    (channel,) = model.sample_yields(COUNTS, values)
    known = np.diff(stats.expon.cdf(EDGES, 0, 13))
    alike = np.isclose(channel.background[:, 0] / channel.background[:, -1], known[0] / known[-1])
    assert (alike == (values[:, 0] == 1)).all()


def test_freezing_the_index_chooses_one_alternative(model, post):
    chosen = rp.posterior(model.freeze({"function": 1}), COUNTS, "flat")
    alone = post.alternatives()["known"][1].upper_limit()
    assert chosen.upper_limit() == pytest.approx(alone, abs=6 * alone.error)
    assert "Of the alternatives, only known is used." in chosen.notes
    with pytest.raises(rp.InputError, match="0 for falling, 1 for known"):
        model.freeze({"function": 2})


def test_other_inputs_combine_with_each_alternative(model):
    combined, data = rp.combine((model, COUNTS), (rp.CountingModel(signal=0.2, background=1.0), 0))
    assert list(combined.alternatives) == ["falling", "known"]
    values = combined.central_nuisances()
    change = np.subtract(*(combined.log_likelihood(combined.validate(data), s, values) for s in (10, 0)))
    assert change == pytest.approx(
        np.subtract(*(model.log_likelihood(COUNTS, s, values) for s in (10, 0))) - 2
    )


def test_toys_asimov_data_and_the_summary_follow_the_index(model):
    limits = rp.expected_limits(model, COUNTS, toys=20, workers=1).limits
    assert limits[0] < 20 < limits[4]
    _, counts = rp.asimov(model.blind(4, 5), nuisances={"function": 1}, observed=COUNTS)
    known = np.diff(stats.expon.cdf(EDGES, 0, 13))
    assert counts == pytest.approx(known * np.delete(COUNTS, 4).sum() / np.delete(known, 4).sum(), rel=1e-3)
    assert rp.inspect(model, COUNTS).parameters[0].name == "function"


def test_alternatives_must_describe_the_same_data(model):
    first = model.alternatives["known"]
    with pytest.raises(rp.InputError, match="don't describe the same data"):
        rp.AveragedModel({"a": first, "b": _alternative(stats.expon(0, 13), (0, 9))})
    with pytest.raises(rp.InputError, match="is a CountingModel"):
        rp.AveragedModel({"a": first, "b": rp.CountingModel(1.0, 1.0)})
    with pytest.raises(rp.InputError, match="penalty is -1"):
        rp.AveragedModel(model.alternatives, -1)
    with pytest.raises(rp.InputError, match="has only one"):
        rp.bias(first, COUNTS)


def test_a_wrong_function_shows_its_bias_and_the_average_avoids_it():
    shapes = {"flat": rp.shapes.uniform(), "hump": stats.norm(4.5, 4)}
    parts = {
        n: rp.UnbinnedModel(1.0, rp.Gamma(3000, 100), (0, 10), stats.norm(4.5, 0.6), s, bins=10)
        for n, s in shapes.items()
    }
    found = rp.bias(rp.AveragedModel(parts), strengths=150, truths=["hump"], toys=20, workers=1)
    average, flat, hump = found.rows
    assert (flat.analysis, flat.truth, flat.strength) == ("flat", "hump", 150)
    assert flat.pull > 4
    assert abs(average.pull) < 3 * average.pull.error < 1
    assert hump.weight > 0.99
    assert average.coverage > 0.75


def test_the_command_gives_each_alternatives_weight_and_limit(tmp_path, post):
    text = f"""
        window = [0, 10]
        bins = 10
        counts.values = {COUNTS.tolist()}
        signal = {{ yield = 1, shape = "gaussian", mean = 4.5, sigma = 0.6 }}
        background.yield = "free"
        alternatives.falling.background = {{ shape = "exponential", slope = "uniform:-0.3,0.1" }}
        alternatives.known.background = {{ shape = "exponential", slope = {-1 / 13} }}
    """
    (path := tmp_path / "model.toml").write_text(text)
    found = json.loads(CliRunner().invoke(main, ["limit", str(path), "--prior", "flat", "--json"]).stdout)
    assert found["upper_limit"] == pytest.approx(post.upper_limit(), rel=0.01)
    for shown, (name, (weight, own)) in zip(found["alternatives"], post.alternatives().items(), strict=True):
        assert (shown["name"], found["averaging"]["weights"][name]) == (name, shown["weight"])
        assert (shown["weight"], shown["upper_limit"]) == pytest.approx((weight, own.upper_limit()), rel=0.01)
    path.write_text(text + "alternatives.known.window = [0, 9]")
    refused = CliRunner().invoke(main, ["limit", str(path)])
    assert (refused.exit_code, "alternatives.known: the key 'window'" in refused.stderr) == (2, True)
