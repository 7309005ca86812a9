import itertools
import math

import counting_oracles as oracle
import numpy as np
import pytest
from profile_ratio import assert_between, table_test
from scipy import optimize, special, stats

import refprior as rp
from refprior.engines.select import engine_for
from refprior.numerics.root_mean import Terms, mean_root, root_weights

TWO_BINS = [[(1.0, 0.2), (2.0, 0.4)], [(0.5, 0.15), (0.8, 0.2)]]
MIXED_BINS = [[(1.0, 0.2), (2.0, 0.4), (0.7, 0.2)], [(0.5, 0.0), (0.8, 0.2), (0.4, 0.0)]]


@pytest.mark.parametrize(
    "parts",
    [
        [(1, 0.2), (3, 1)],
        [(40, 80), (200, 0)],
        [(300, 0), (500, 700)],
        [(30, 5), (0, 0)],
        [(20, 6), (300, 9), (2, 5), (40, 0)],
        [(1, 0.1), (0.01, 0.3), (5, 1)],
    ],
)
def test_probabilities_equal_a_convolution(parts):
    engine, expected = engine_for(oracle.model_of([parts])), oracle.convolved_pmf(parts, 1.3, 2500)
    counts = np.flatnonzero(expected > 1e-200)
    np.testing.assert_allclose(
        engine.exact_counts().log_probability(counts, [1.3])[0], np.log(expected[counts]), atol=1e-9
    )
    for count in counts[:: len(counts) // 20]:
        # A count that is not quite whole takes the integrals instead of the recurrence.
        found = engine.exact_counts().log_probability([count + 1e-12], [1.3])[0, 0]
        assert found == pytest.approx(math.log(expected[count]), abs=1e-8)


@pytest.mark.parametrize("count", [0.25, 3.7, 1234.5])
@pytest.mark.parametrize(
    "parts", [[(2, 0.02), (1, 0.01)], [(900, 1800), (30, 45)], [(1e-4, 1e-4), (800, 90)]]
)
def test_counts_between_the_integers(count, parts):
    found = engine_for(oracle.model_of([parts])).exact_counts().log_probability([count], [1.0])[0, 0]
    assert found == pytest.approx(oracle.hypergeometric_log_pmf(count, *parts), abs=1e-9, rel=1e-12)


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize(
    ("count", "parts"),
    [
        (10, [(1, 0.2), (1, 0.2)]),
        (0, [(1, 0.7), (2, 4)]),
        (2.5, [(3, 0), (40, 8)]),
        (60, [(1, 0.05), (0, 0)]),
    ],
)
def test_tails_down_to_1e_15(count, parts, flat):
    post = rp.posterior(oracle.model_of([parts]), count, "flat" if flat else "method1")
    for tail, precision in ((0.05, 1e-8), (1e-7, 1e-6), (1e-15, 1e-4)):
        strength = post.isf(tail)
        assert oracle.one_bin_survival(count, parts, strength, flat) == pytest.approx(
            tail, rel=precision, abs=0
        )
        assert post.sf(strength) == pytest.approx(tail, rel=precision, abs=0)


@pytest.mark.parametrize(
    ("count", "background"), [(0, 0.0), (40, 1.0), (1e6, 1e6), (1e9, 1e9 - 1e5), (1e9, 10.0)]
)
def test_known_yields_give_a_truncated_gamma(count, background):
    post, kept = (
        rp.posterior(rp.CountingModel(1, background), count),
        special.gammaincc(count + 0.5, background),
    )
    expected = special.gammainccinv(count + 0.5, 0.05 * kept) - background
    assert post.upper_limit() == pytest.approx(expected, rel=1e-8)
    far = special.gammainccinv(count + 0.5, 1e-15 * kept) - background
    assert post.sf(far) == pytest.approx(1e-15, rel=1e-4, abs=0)


def test_the_lower_tail_is_computed_directly():
    post = rp.posterior(rp.CountingModel(1, 1.0), 40)
    expected = special.gammainc(40.5, 3.0) - special.gammainc(40.5, 1.0)
    assert expected < 1e-30
    assert post.cdf(2.0) == pytest.approx(expected, rel=1e-6, abs=0)


def test_a_billion_events_with_an_uncertain_background():
    # Here the count is so well measured that the posterior is the background's prior, reflected.
    post = rp.posterior(rp.CountingModel(1, rp.Gamma(9e8, 9e7)), 1e9, "flat")
    prior = stats.gamma(100, scale=9e6)
    assert post.upper_limit() == pytest.approx(1e9 - prior.ppf(0.05 * prior.cdf(1e9)), rel=1e-6)


@pytest.mark.parametrize(
    ("parts", "strengths", "size"),
    [
        ([(1, 0.2), (1, 0.2)], [0.01, 3, 200], 3000),
        ([(1, 1.5), (0.5, 1), (2, 0)], [0.1, 5, 40], 8000),
        ([(1, 0.1), (1e5, 3e3)], [3e3, 1e4, 1e5], 400_000),
        ([(1, 0), (2e4, 1.2e4)], [300, 1e4], 400_000),
    ],
)
def test_method2_prior_equals_the_root_of_a_differenced_information(parts, strengths, size):
    expected = np.sqrt([oracle.differenced_information(parts, strength, size) for strength in strengths])
    np.testing.assert_allclose(rp.prior(oracle.model_of([parts]), "method2")(strengths), expected, rtol=2e-7)


def test_method2_prior_at_zero_with_a_very_wide_background():
    parts = [(1, 0.01), (2500, 4700)]
    pmf = stats.nbinom.pmf(np.arange(400_000), (25 / 47) ** 2, 2500 / (2500 + 4700**2))
    expected = math.sqrt(np.sum(np.diff(pmf, prepend=0) ** 2 / pmf))
    np.testing.assert_allclose(rp.prior(oracle.model_of([parts]), "method2")([0, 1e-10]), expected, rtol=1e-8)


def test_method1_prior_equals_the_talks_hypergeometric_function():
    (a, b), strengths = (1 / 0.04, 4.0), np.array([0.0, 0.1, 2.0, 50.0])
    expected = special.hyp2f1(0.5, a + 1, a + b + 1, 1 - (b / 2) / a * strengths)
    found = rp.prior(rp.CountingModel(rp.Gamma(1, 0.2), rp.Gamma(2, 1)))(strengths)
    np.testing.assert_allclose(found / found[2], expected / expected[2], rtol=1e-6)


@pytest.mark.parametrize(
    ("bins", "counts"), [(TWO_BINS, [5, 0]), (TWO_BINS, [1.5, 3.25]), (MIXED_BINS, [4, 2])]
)
def test_method1_on_several_bins_equals_a_tensor_rule(bins, counts):
    grid = oracle.laguerre_grid(bins, 14)
    post = rp.posterior(oracle.model_of(bins), counts)
    strengths = np.array([0.05, 1.0, 3.0, 7.0])
    expected = np.array([oracle.method1_joint(grid, counts, strength)[0].sum() for strength in strengths])
    np.testing.assert_allclose(post.pdf(strengths) / post.pdf(1.0), expected / expected[1], rtol=1e-6)


@pytest.mark.parametrize("counts", [[3, 0], [0, 0.5]])
def test_method1_with_a_very_wide_background_beside_a_narrow_one(counts):
    bins = [[(1.0, 0), (0.15, 0.3), (0.25, 5e-5)], [(0.5, 0), (0.3, 0), (0.0, 0)]]

    def density(strength):
        def given(wide, narrow):
            first, second = strength + wide + narrow, 0.5 * strength + 0.3
            likelihood = first ** counts[0] * second ** counts[1] * np.exp(-first - second)
            return likelihood * np.sqrt(1 / first + 0.25 / second)

        return oracle.gamma_mean(
            lambda narrow: oracle.gamma_mean(lambda wide: given(wide, narrow[:, None]), *bins[0][1]),
            *bins[0][2],
        )

    limit = rp.posterior(oracle.model_of(bins), counts).upper_limit()
    assert abs(limit - oracle.quantile_of(density, 0.95, 30)) < limit.error < 1e-6 * limit


@pytest.mark.parametrize(
    ("count", "signal", "background"),
    [(49_840, (413.2, 702.4), (49_830, 0)), (21_320, (150, 272.9), (21_531.8, 8.1))],
)
def test_a_wide_signal_on_a_large_known_background(count, signal, background):
    """A coarse rule's check can pass by chance at single strengths, so try many."""
    strengths, events = np.geomspace(0.2, 5, 400), np.arange(3000)
    rest = count - events
    mean, sd = background
    law = stats.nbinom((mean / sd) ** 2, mean / (mean + sd * sd)) if sd else stats.poisson(mean)
    scales = strengths[:, None] * signal[1] ** 2 / signal[0]
    expected = stats.nbinom.pmf(events, (signal[0] / signal[1]) ** 2, 1 / (1 + scales)) @ law.pmf(rest)
    found = (
        engine_for(oracle.model_of([[signal, background]])).exact_counts().log_probability([count], strengths)
    )
    np.testing.assert_allclose(found[:, 0], np.log(expected), rtol=0, atol=1e-9)


@pytest.mark.parametrize("probability", [6e-5, 1.2e-4, 1e-3, 3e-3, 0.05])
@pytest.mark.parametrize("count", [4, 6, 14])
def test_the_quoted_error_covers_what_the_bulks_fit_leaves_out(count, probability):
    post, law = rp.posterior(rp.CountingModel(1, 0), count, "flat"), stats.gamma(count + 1)
    for found, expected in (
        (post.ppf(probability), law.ppf(probability)),
        (post.isf(probability), law.isf(probability)),
        (post.cdf(law.ppf(probability)), probability),
    ):
        assert abs(found - expected) <= found.error < 1e-8 * expected


@pytest.mark.parametrize("prior", ["method1", "method2"])
@pytest.mark.parametrize(("count", "error"), [(4, 1.995), (14, 1.817), (25, 1.6)])
def test_limits_keep_eight_digits_with_a_signal_error_near_200_per_cent(count, error, prior):
    limit = rp.posterior(rp.CountingModel(rp.Gamma(1, error), rp.Gamma(0.5, 0.1)), count, prior).upper_limit()
    assert limit.error < 1e-8 * limit


def test_a_large_loss_still_locates_its_minimum():
    """The conditional loss is then thousands across the posterior."""
    post = rp.posterior(rp.CountingModel(rp.Gamma(1, 0.2), rp.Gamma(2e6, 4e5)), 2.05e6)
    estimate = post.intrinsic_estimate("conditional")
    below, at, above = post.expected_loss(estimate * np.array([0.99, 1, 1.01]), "conditional")
    assert abs(0.005 * (above - below) / (above + below - 2 * at)) < 1e-4
    assert estimate.error < 1e-4 * estimate


def test_the_intrinsic_estimate_beside_a_change_of_direction():
    post = rp.posterior(rp.CountingModel(rp.Gamma(1, 0.697), rp.Gamma(5.082, 3.049)), 7)
    estimate = post.intrinsic_estimate()
    below, at, above = post.expected_loss(estimate * np.array([0.999, 1, 1.001]))
    assert (
        abs(0.0005 * estimate * (above - below) / (above + below - 2 * at)) < estimate.error < 1e-3 * estimate
    )


def test_the_intrinsic_estimates_error_covers_the_ripple_from_kinks():
    model = rp.CountingModel(rp.Gamma(1.20582779, 1.573037365), rp.Gamma(1151.79078, 1583.451506))
    estimate = rp.posterior(model, 78.90723825).intrinsic_estimate()
    assert abs(estimate - 158.557) < estimate.error < 2  # From benchmarks/accuracy/counting.py.


def test_a_small_brcs_error_covers_the_far_tail():
    model = rp.CountingModel(rp.Gamma(12.592553324509, 4.002778716), rp.Gamma(1643.278837702, 168.8746213))
    brc = rp.significance(model, 0, "method2").brc
    assert abs(brc - 6.0644233e-5) < brc.error < 3e-9  # From benchmarks/accuracy/counting.py.


def test_method1_on_many_bins_equals_a_simulation():
    rng, bins = np.random.default_rng(5), 40
    counts, post_of = rng.poisson(4, bins), {}
    model = rp.CountingModel(rp.Gamma(np.full(bins, 0.2), 0.06), rp.Gamma(3.5, 1.0))
    for prior in ("method1", "flat"):
        post_of[prior] = rp.posterior(model, counts, prior)
    factors = []
    for strength in (0.5, 8.0):
        # Given how many of its events are signal, each bin's yields have gamma posteriors.
        terms = np.zeros(200_000)
        for count in counts:
            k = np.arange(count + 1)
            odds = stats.nbinom.pmf(k, 100 / 9, 1 / (1 + 0.018 * strength)) * stats.nbinom.pmf(
                count - k, 12.25, 3.5 / 4.5
            )
            split = rng.choice(k, len(terms), p=odds / odds.sum())
            signal = rng.gamma(100 / 9 + split) / (1 / 0.018 + strength)
            terms += signal**2 / (strength * signal + rng.gamma(12.25 + count - split) / 4.5)
        ratio = post_of["method1"].pdf(strength) / post_of["flat"].pdf(strength)
        factors.append((np.sqrt(terms).mean() / ratio, stats.sem(np.sqrt(terms)) / ratio))
    assert abs(factors[0][0] - factors[1][0]) < 4 * math.hypot(factors[0][1], factors[1][1])


def test_method2_on_several_bins_with_several_backgrounds():
    counts = [4, 2]

    def density(strength):
        likelihood = np.prod(
            [oracle.convolved_pmf(p, strength, n + 1)[n] for p, n in zip(MIXED_BINS, counts, strict=True)]
        )
        return likelihood * math.sqrt(
            sum(oracle.differenced_information(p, strength, 350) for p in MIXED_BINS)
        )

    limit = rp.posterior(oracle.model_of(MIXED_BINS), counts, "method2").upper_limit()
    assert limit == pytest.approx(oracle.quantile_of(density, 0.95, 60), rel=1e-8)


def test_a_users_prior():
    parts, law = [(1, 0.2), (1, 0.2)], stats.lognorm(0.5, scale=4)
    expected = oracle.quantile_of(lambda s: oracle.convolved_pmf(parts, s, 11)[10] * law.pdf(s), 0.95, 90)
    for prior in (law, law.pdf, lambda s: math.exp(law.logpdf(s))):
        assert rp.posterior(oracle.model_of([parts]), 10, prior).upper_limit() == pytest.approx(
            expected, rel=1e-7
        )


@pytest.mark.parametrize(
    ("bins", "counts", "size"), [(MIXED_BINS, [7, 3], 400), ([[(1, 0.1), (4000, 100)]], [4300], 9000)]
)
def test_marginal_loss(bins, counts, size):
    post = rp.posterior(oracle.model_of(bins), counts)
    roots, weights = special.roots_legendre(80)
    top = math.sqrt(post.isf(1e-10))
    roots = 0.5 * top * (roots + 1)
    weights = weights * top * roots * post.pdf(roots**2)
    tables = [np.concatenate([oracle.convolved_pmf(p, s, size) for p in bins]) + 1e-300 for s in roots**2]
    for proxy in (0.0, post.median()):
        other = np.concatenate([oracle.convolved_pmf(p, proxy, size) for p in bins]) + 1e-300
        least = [min(special.rel_entr(p, other).sum(), special.rel_entr(other, p).sum()) for p in tables]
        assert post.expected_loss(proxy) == pytest.approx(weights @ least, rel=3e-5)


def test_divergences_between_many_strengths_that_each_have_a_sharp_edge():
    background, strengths = 4e4, np.linspace(1e3, 1e5, 40)
    post = rp.posterior(rp.CountingModel(1.0, rp.Gamma(background, background)), background)
    found = post.marginal.divergences(strengths, strengths, "marginal")[0]
    counts, keep = np.arange(1_200_000), background / (1 + background)

    def log_pmf(strength, first):
        # A Poisson count plus a geometric one.
        edge = np.log(special.pdtr(counts[first:], strength / keep))
        return edge + counts[first:] * math.log(keep) + strength / background - math.log1p(background)

    for larger, smaller in [(1, 0), (20, 19), (39, 5)]:
        first = int(strengths[larger] - 9 * math.sqrt(strengths[larger]))
        own, other = log_pmf(strengths[larger], first), log_pmf(strengths[smaller], first)
        assert found[larger, smaller] == pytest.approx(np.exp(own) @ (own - other), rel=2e-7)


@pytest.mark.parametrize("total", [0.5, 3.0, 12.0])
def test_the_mean_root_of_many_wide_terms_is_that_of_their_gamma_sum(total):
    shapes = np.full(400, total / 400)
    terms = Terms(shapes.copy(), np.ones(400), np.arange(401), shapes)
    assert mean_root(terms) == pytest.approx(special.poch(total, 0.5), rel=2e-8)
    assert root_weights(terms) == pytest.approx(1 + 0.5 / total, rel=1e-6)


def test_the_brcs_error_covers_the_kink_where_the_two_directions_cross():
    post = rp.posterior(rp.CountingModel(rp.Gamma(1, 0.27), rp.Gamma(62.5, 18.75)), 117)
    strengths = np.linspace(0, math.sqrt(post.isf(1e-9)), 2001)[1:] ** 2
    weights = post.pdf(strengths) * np.sqrt(strengths)
    blocks = [post.marginal.divergences(block, np.zeros(1), "marginal") for block in np.split(strengths, 20)]
    brc = post.expected_loss(0.0)
    assert (
        abs(brc - np.average(np.hstack(blocks).min(axis=0)[:, 0], weights=weights)) < brc.error < 3e-4 * brc
    )


@pytest.mark.parametrize(("bins", "counts"), [(TWO_BINS, [6, 2]), (TWO_BINS[:1], [6]), (MIXED_BINS, [4, 2])])
def test_conditional_loss(bins, counts):
    grid, post = oracle.laguerre_grid(bins, 10), rp.posterior(oracle.model_of(bins), counts)
    roots, weights = special.roots_legendre(70)
    roots, totals = 4 * (roots + 1), np.zeros(3)
    for root, weight in zip(roots, weights, strict=True):
        joint, means = oracle.method1_joint(grid, counts, root**2)
        for k, proxy in enumerate((0.0, 3.0)):
            other = oracle.method1_joint(grid, counts, proxy)[1]
            least = np.minimum(
                special.kl_div(means, other).sum(axis=1), special.kl_div(other, means).sum(axis=1)
            )
            totals[k] += weight * root * (joint @ least)
        totals[2] += weight * root * joint.sum()
    np.testing.assert_allclose(
        post.expected_loss([0.0, 3.0], "conditional"), totals[:2] / totals[2], rtol=1e-4
    )


@pytest.mark.parametrize("counts", [[0, 1, 0], [3, 2, 1], [9, 8, 4], [25, 14, 9]])
def test_z_pp_on_several_bins_equals_an_enumeration(counts):
    bins = [
        [(0.3, 0), (3.0, 1.0), (1.0, 0)],
        [(1.0, 0.1), (1.5, 0.3), (0.2, 0.2)],
        [(2.0, 0), (0.2, 0), (0, 0)],
    ]
    pmfs = [oracle.convolved_pmf(parts, 0.0, size) for parts, size in zip(bins, (75, 45, 24), strict=True)]
    root, ends = table_test(bins, counts, pmfs, np.linspace(0, 3.6, 250) ** 2)
    found = rp.significance(oracle.model_of(bins), counts)
    assert found.z_profile == pytest.approx(root, abs=1e-3)
    assert_between(found.z_pp, ends, 0.05 * max(1, abs(root) / 6, -found.z_pp))


@pytest.mark.parametrize("count", [0.5, 7, 12.3, 60])
def test_z_pp_of_one_count(count):
    p_value = special.betainc(count, 16, 0.25 / 1.25)
    for background in (rp.Gamma(4, 1), [rp.Gamma(1, 0.5), rp.Gamma(1, 0.5), rp.Gamma(2, math.sqrt(0.5))]):
        found = rp.significance(rp.CountingModel(1, background), count).z_pp
        assert found == pytest.approx(stats.norm.isf(p_value), abs=1e-7)


def test_z_pp_of_large_counts_is_near_gaussian():
    background, errors = np.array([4e8, 1e9]), np.array([2e5, 3e5])
    model = rp.CountingModel([1.0, 6.0], rp.Gamma(background, errors))
    excess, weights = np.array([3e5, 1.5e6]), np.array([1.0, 6.0]) / (background + errors**2)
    expected = weights @ excess / math.sqrt(weights @ [1.0, 6.0])
    found = rp.significance(model, background + excess)
    assert found.z_profile == pytest.approx(expected, abs=5e-3)
    assert_between(found.z_pp, (expected, expected))


def test_z_hpd_of_a_huge_excess():
    count, background = 300, 2.0
    law = stats.gamma(count + 0.5)
    edge = optimize.brentq(lambda mean: law.logpdf(mean) - law.logpdf(background), count, 1e4)
    log_p = law.logpdf(edge) + math.log(
        oracle.mass(lambda m: math.exp(law.logpdf(m) - law.logpdf(edge)), edge, edge + 99)
    )
    found = rp.significance(rp.CountingModel(1, background), count).z_hpd
    assert found == pytest.approx(-special.ndtri_exp(log_p), abs=1e-5)


def test_moments_and_mode():
    post = rp.posterior(rp.CountingModel(rp.Gamma(1, 0.25), 0), 6)
    # With no background the strength is a ratio of independent gamma variables.
    law = stats.betaprime(6.5, 16, scale=16)
    found = post.mean(), post.std(), post.moment(3), post.mode(), post.median()
    assert found == pytest.approx(
        (law.mean(), law.std(), law.moment(3), 16 * 5.5 / 17, law.median()), rel=1e-7
    )
    assert stats.kstest(post.sample(5000, seed=1), law.cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("prior", "credibility"), list(itertools.product(("method1", "method2", "flat"), (0.9, 0.95)))
)
def test_a_batch_equals_its_searches_one_by_one(prior, credibility):
    rng, size = np.random.default_rng(2), 40
    background = 10 ** rng.uniform(-2, 4, (2, size)) * (rng.random((2, size)) > 0.2)
    errors = 10 ** rng.uniform(-2, -0.3, (3, size)) * (rng.random((3, size)) > 0.2)
    model = rp.CountingModel(
        rp.Gamma(2.0, 2 * errors[0]), list(map(rp.Gamma, background, background * errors[1:]))
    )
    counts = rng.poisson(1.2 * background.sum(axis=0)) + 0.5 * (rng.random(size) < 0.2)
    limits = rp.upper_limits(model, counts, credibility, prior)
    singly = [rp.posterior(model.only(i), counts[i], prior).upper_limit(credibility) for i in range(size)]
    np.testing.assert_allclose(limits.values, singly, rtol=1e-8)
    assert (limits.errors < 1e-8 * limits.values).all()


def test_a_batch_of_empty_bins_with_tiny_backgrounds_is_within_its_errors():
    backgrounds = np.geomspace(1e-4, 0.1, 64)
    model = rp.CountingModel(1.0, rp.Gamma(backgrounds, 0.01 * backgrounds))
    limits = rp.upper_limits(model, np.zeros(64), 0.5, "flat")
    assert (np.abs(limits.values - math.log(2)) < 0.5 * limits.errors).all()


def test_a_short_hpd_intervals_ends_are_within_their_errors():
    model = rp.CountingModel(
        rp.Gamma(0.2671901910397815, 0.3862720137358182), rp.Gamma(0.8966550860473712, 1.53780570849489)
    )
    low = rp.posterior(model, 2).interval(0.24616265893386782, "hpd").low
    assert abs(low - 0.151778319878) < low.error < 1e-7  # From benchmarks/accuracy/counting.py.


def test_a_method2_batch_resolves_a_peak_far_above_the_background():
    counts, background = np.round(np.geomspace(30, 3e6, 64)), 61.7
    limits = rp.upper_limits(rp.CountingModel(1.0, np.full(64, background)), counts, 0.9, "method2")
    exact = special.gammainccinv(counts + 0.5, 0.1 * special.gammaincc(counts + 0.5, background)) - background
    assert (np.abs(limits.values - exact) <= limits.errors + 1e-12 * exact).all()


def test_background_only_draws_follow_the_posterior():
    bins, counts = (
        [[(1, 0.1), (2, 0.8), (1, 0.5), (0.5, 0)], [(1, 0), (4, 1), (0, 0), (0, 0)]],
        np.array([9.0, 1.0]),
    )
    draws = engine_for(oracle.model_of(bins)).null_nuisances(counts, 20_000, np.random.default_rng(3))
    weights, yields = oracle.laguerre_grid(bins, 16)
    weights = weights * stats.poisson.pmf(counts, yields[:, :, 1:].sum(axis=2)).prod(axis=1)
    expected = weights @ yields.reshape(len(yields), -1)[:, [0, 1, 2, 5]] / weights.sum()
    assert (np.abs(draws.mean(axis=0) - expected) < 4 * stats.sem(draws)).all()
