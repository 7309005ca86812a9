"""Seeded random counting models against direct calculations.

Where the direct density or divergences would take seconds, the two layers are checked apart: the
package's own at random strengths against the direct ones, and its summaries against brute force on its own.
"""

import argparse
import copy
import math
import sys
import time
from pathlib import Path

import counting_direct as direct
import numpy as np
from brute_force import BruteDensity
from scipy import special, stats
from tally import Tally

import refprior as rp
from refprior.engines.protocol import Sampling
from refprior.engines.select import engine_for
from refprior.inference.evidence import significance_of
from refprior.numerics.normal import z_value

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from counting_oracles import convolved_pmf
from profile_ratio import table_roots, table_test

LONGEST_CONVOLUTION = 700
PRIORS = ["method1", "method1", "flat", "method2", "user"]


class Case:
    """A random model and data. ``sizes`` bounds log10 of a background, and ``widest`` the relative errors."""

    def __init__(self, rng, sizes, bins=(1,), components=(1,), widest=2.0, whole=False):
        shape = (bins := rng.choice(bins), 1 + rng.choice(components))
        means = 10 ** np.minimum(rng.uniform(*sizes) + rng.uniform(-1.5, 0.5, shape), sizes[1])
        means *= np.where(rng.random(shape) < 0.04, rng.choice([0, 1e-9], shape), 1)
        errors = np.where(
            rng.random(shape) < 0.6, rng.uniform(0, 1, shape) ** 2, 10 ** rng.uniform(-4, 0, shape)
        )
        errors *= widest * (rng.random(shape) < 0.85) * rng.choice([0.25, 1])
        backgrounds = means[:, 1:].sum(axis=1)
        unit = 10 ** rng.choice([0, rng.uniform(-3, 3), rng.uniform(-40, 40)])
        means[:, 0] = unit * np.sqrt(1 + backgrounds) * 10 ** rng.uniform(-1.5, 0, bins)
        first, *others = map(rp.Gamma, means.T, (means * errors).T)
        self.model, self.rng = rp.CountingModel(first, others), rng
        self.bins = np.stack((means, means * errors**2), axis=2)
        variances = 1 + backgrounds + ((means * errors)[:, 1:] ** 2).sum(axis=1) * rng.choice([0, 1])
        strength = rng.choice([0, 0, 0, 2, 2, 5, 5, 10, 10 ** rng.uniform(1, 5)]) / math.sqrt(
            np.sum(means[:, 0] ** 2 / variances)
        )
        expected = self.model.expected_counts(strength, self.model.draw_nuisances(0, rng))
        expected = np.minimum(expected * rng.choice([1] * 12 + [0, 0.5]), 3 * 10 ** sizes[1])
        self.counts = expected if rng.random() < 0.2 and not whole else rng.poisson(expected).astype(float)
        self.total_shape = np.sum(1 / np.maximum(errors[:, 0], 1e-100) ** 2)
        self.noise = 1e-12 + 2e-15 * math.sqrt(self.counts.sum())

    def only(self, index):
        single = copy.copy(self)
        single.model, single.bins = self.model.only(index), self.bins[index : index + 1]
        single.counts = self.counts[index : index + 1]
        return single

    def posterior(self, prior):
        if prior == "flat" and self.total_shape < 1.1:
            prior = "method1"
        self.prior = prior
        if prior == "user":
            scale = rp.posterior(self.model, self.counts).median() * 10 ** self.rng.uniform(-1, 1)
            power = self.rng.uniform(0.5, 3)
            self.log_prior = lambda x: special.xlogy(power - 1, x / scale) - x / scale
            prior = stats.gamma(power, scale=scale)
        return rp.posterior(self.model, self.counts, prior)

    def log_likelihood(self, x):
        return sum(direct.log_likelihood(*pair, x) for pair in zip(self.bins, self.counts, strict=True))

    def convolutions(self, largest):
        if max(direct.extent(parts, largest) for parts in self.bins) < LONGEST_CONVOLUTION:
            return [direct.Convolution(parts, largest) for parts in self.bins]
        return None

    def log_density(self, post):
        """The direct density, or None where that is out of reach."""
        if len(self.bins) > 400 or (self.bins.shape[1] > 2 and self.counts.max() > 160):
            return None
        if self.prior == "flat":
            return self.log_likelihood
        if self.prior == "user":
            return lambda x: self.log_likelihood(x) + self.log_prior(x)
        if self.prior == "method1" and len(self.bins) == 1:
            raised = self.bins[0].copy()
            raised[0, 0] += raised[0, 1]
            return lambda x: direct.log_likelihood(raised, self.counts[0] - 0.5, x)
        if (
            self.prior == "method2"
            and len(self.bins) < 100
            and (tables := self.convolutions(top := post.isf(1e-22)))
        ):

            def log_density(x):
                # Beyond the tables the prior keeps its last value, where the density no longer counts.
                x_prior = np.clip(x, 1e-100 * top, top)
                information = sum(table.information(x_prior) for table in tables)
                return self.log_likelihood(x) + 0.5 * np.log(information) - np.log(x_prior)

            return log_density
        return None

    def brute(self, post, smallest=1e-16):
        """The brute-force posterior."""
        own = self.log_density(post)
        low, centre, high = post.ppf([0.3, 0.5, 0.7])
        peaks = (self.counts - self.bins[:, 1:, 0].sum(axis=1)) / self.bins[:, 0, 0]
        cliffs = self.counts[0] + math.sqrt(self.counts[0]) * np.array([-10, 0, 10]) * (len(self.bins) == 1)
        marks = [*peaks[peaks > 0][:10], *(cliffs[cliffs > 0] / self.bins[0, 0, 0])]
        self.noise += 3e-16 * abs(post.marginal.log_likelihood(np.array([centre]))[0])
        noise = self.noise + (0 if own else 0.02 * post.marginal.accuracy)
        return BruteDensity(own or post.marginal.log_density, centre, high - low, marks, smallest, noise)


class Checks:
    """Comparisons for one case, filed under its region."""

    def __init__(self, tally, region, name):
        self._tally, self._region, self._name = tally, region, name

    def attempt(self, kind):
        return self._tally.attempt(f"{self._region}: {kind}", self._name)

    def add(self, kind, what, result, truth, error, scale=None):
        self._tally.add(
            f"{self._region}: {kind}", f"{self._name} {what}", result, truth, truth_error=error, scale=scale
        )

    def add_z(self, kind, what, z, tails, error):
        """Against the probabilities below and above, of which the smaller has this error."""
        small, sign = min(tails), 1 if tails[1] < tails[0] else -1
        if small > max(10 * error, 1e-290):
            truth = -sign * special.ndtri(small)
            result = rp.Estimate(-math.inf) if z is None else z
            self.add(kind, what, result, truth, 1.2 * error / stats.norm.pdf(truth) + 1e-14, scale=1)


def check_summaries(checks, case):
    rng = case.rng
    post = case.posterior(rng.choice(PRIORS))
    brute = case.brute(post)
    for credibility in (
        0.95,
        rng.uniform(0.01, 0.99),
        1 - 10 ** rng.uniform(-12, -2),
        10 ** rng.uniform(-12, -2),
    ):
        with checks.attempt("limits"):
            limit = post.upper_limit(credibility)
            side = int(credibility > 0.5)
            if brute.holds(limit):
                truth = brute.quantile(min(credibility, 1 - credibility), side, limit)
                checks.add("limits", f"at {credibility!r}", limit, *truth)
    for side, (point, tail) in enumerate(((post.ppf, post.cdf), (post.isf, post.sf))):
        with checks.attempt("tails"):
            if brute.holds(x := point([10 ** rng.uniform(-15, -3)])[0]):
                checks.add("tails", f"side {side} at {x!r}", tail(x), *brute.tail(x, side))
    if case.total_shape > 2.5 or case.prior == "user":
        with checks.attempt("means"):
            checks.add("means", "", post.mean(), *brute.mean(np.exp(brute.u)))

    with checks.attempt("HPD intervals"):
        interval = post.interval(rng.choice([0.68, 0.95, rng.uniform(0.02, 0.99), 1 - 2.8e-7]), "hpd")
        level = check_interval(checks, "HPD intervals", brute, interval, brute.depth)
        x, logs = np.exp(brute.u.ravel()), np.log(brute.values.ravel() + 1e-300) - brute.u.ravel()
        inside = np.searchsorted(np.ravel(interval.pieces), x) % 2 == 1
        wrong = (inside == (-logs > level)) & (np.abs(logs + level) > 1e-3)
        if (mass := (brute.values * brute.halves[:, None]).ravel() @ wrong) > 1e-10:
            raise AssertionError(
                f"the region at {interval.credibility} misplaces a probability of {mass:.1e}"
            )


def check_interval(checks, kind, brute, interval, curve):
    ends = [end for piece in interval.pieces for end in piece]
    truths, errors, level = brute.region(curve, interval.credibility, ends)
    span = ends[-1] - ends[0]
    for end, truth, error in zip(ends, truths, errors, strict=True):
        if end:
            checks.add(kind, f"end at {interval.credibility!r}", end, truth, error, scale=max(span, end))
    if interval.estimate:
        width = min(span, 1 / math.exp(brute.log_pdf(interval.estimate)[0]))
        checks.add(
            kind,
            "estimate",
            interval.estimate,
            *brute.least(curve, interval.estimate, width),
            scale=max(span, interval.estimate),
        )
    return level


def check_evidence(checks, case, loss="marginal"):

    post = case.posterior(case.rng.choice(PRIORS))
    found = significance_of(post, loss)
    brute = case.brute(post, 1e-12)
    grid = post.ppf(special.ndtr(np.linspace(-6, 6, 25)))
    height = brute.log_pdf(1e-100 * grid[12])[0]
    if abs(height - brute.log_pdf(1e-80 * grid[12])[0]) < 1e-9:
        p, error = brute.above_level(
            brute.depth, -height, brute.depth(grid[:1])[1][0], np.exp(brute.u[:, ::3].ravel())
        )
        checks.add_z("Z_HPD", "", found.z_hpd, (1 - p, p), error)

    brute = BruteDensity(brute.log_density, grid[12], grid[13] - grid[11], (), 1.0, 1e-7)
    top = min(post.isf(1e-10), math.exp(brute.u[-1, -1]))
    nodes = np.minimum(np.exp(brute.u.ravel()), top)
    if tables := loss == "marginal" and case.convolutions(top):
        logs = [table.logs(nodes) for table in tables]

        def both(proxies):
            pairs = [(own, table.logs(proxies)) for own, table in zip(logs, tables, strict=True)]
            return sum(np.array([direct.divergences(a, b), direct.divergences(b, a).T]) for a, b in pairs)
    else:

        def both(proxies):
            return np.array(post.marginal.divergences(nodes, proxies, loss))

    def curve(proxies):
        return np.array([brute.mean(pair) for pair in np.moveaxis(np.minimum(both(proxies), 1e100), 2, 0)]).T

    brc, brc_error = curve(np.zeros(1))[:, 0]
    checks.add("BRC, d1, d2", "brc", found.brc, brc, brc_error + 1e-13)
    for name, values in zip(("d1", "d2"), both(np.zeros(1))[..., 0], strict=True):
        if values.max() < 1e90 and case.total_shape > 3:
            mean, error = brute.mean(values)
            checks.add("BRC, d1, d2", name, getattr(found, name), mean, error + 1e-13 + 1e-10 * values.max())
    if not post.tells_apart(loss):
        return
    with checks.attempt("intrinsic intervals"):
        interval = post.interval(case.rng.choice([0.68, 0.95, case.rng.uniform(0.1, 0.999)]), loss=loss)
        check_interval(checks, "intrinsic intervals", brute, interval, curve)
    if found.z_brc is None or not 0 < found.z_brc < 7.5:
        return
    # One Newton step from the end that the package's Z implies.
    wide = case.brute(post) if found.z_brc > 3 else brute
    end = post.isf(special.ndtr(-found.z_brc))
    if end < top:
        (here, there, near), (error, _, _) = curve(np.array([end, end + 1e-3 * (end - grid[12]), grid[2]]))
        slope = (there - here) / (1e-3 * (end - grid[12]))
        if near < brc + brc_error:
            p, p_error = wide.tail(end + (brc - here) / slope, 1)
            p_error += math.exp(wide.log_pdf(end)[0]) * (error + brc_error) / abs(slope)
            checks.add_z("Z_BRC", "", found.z_brc, (1 - p, p), p_error)


def check_z_pp(checks, case):
    tail = engine_for(case.model, "method2").marginal(case.counts, Sampling()).background_tail()
    z = z_value(tail.log_p)
    backgrounds = case.bins[:, 1:, 0].sum(axis=1)
    if case.counts[backgrounds == 0].any():
        checks.add("Z_PP", "", z, math.inf, 0.0, scale=1)
        return
    if not case.counts.any():
        checks.add("Z_PP", "", z, -math.inf, 0.0, scale=1)
    elif case.bins.shape[:2] == (1, 2):
        tails = tuple(direct.count_tails(*case.bins[0, 1], case.counts[0]))
        checks.add_z("Z_PP", "", z, tails, (1e-11 + 100 * case.noise) * min(tails))
    elif len(case.bins) == 1 and case.counts[0] < 6000:
        tails = direct.summed_tails(case.bins[0], int(case.counts[0]))
        checks.add_z("Z_PP", "", z, tails, 1e-11 * min(tails))
    elif len(case.bins) > 1 and backgrounds.all():
        check_profile_ratio(checks, case, z, tail.root)


def check_profile_ratio(checks, case, z, root):
    """Several bins, whose Z_PP is sampled. Its bound is taken as four standard errors."""
    bins = [[(mean, math.sqrt(mean * scale)) for mean, scale in parts] for parts in case.bins]
    sizes = [
        int(max(direct.extent(parts, 0), n + 1)) for parts, n in zip(case.bins, case.counts, strict=True)
    ]
    highest = np.max(sizes / case.bins[:, 0, 0])
    strengths = np.append(0.0, np.geomspace(1e-6 * highest, highest, 2000))
    fine, coarse = (table_roots(bins, case.counts[:, None], strengths[::step]).item() for step in (1, 2))
    checks.add("Z_profile", "", root, fine, abs(fine - coarse) + 2e-3 * max(fine, 1), scale=1)
    if 0.5 < fine < 7 and math.prod(sizes) < 100_000 and max(sizes) < 400:
        pmfs = [convolved_pmf(parts, 0.0, size) for parts, size in zip(bins, sizes, strict=True)]
        ends = table_test(bins, case.counts.astype(int), pmfs, strengths[::2])[1]
        checks.add("sampled Z_PP", "", rp.Estimate(z, 4 * z.error), np.clip(z, *ends), 0.0, scale=1)


def check_batch(checks, case):
    prior, credibility = case.rng.choice(PRIORS[1:4]), case.rng.choice([0.5, 0.9, 0.95, 0.9999])
    limits = rp.upper_limits(case.model, case.counts, credibility, prior)
    for index, limit in enumerate(limits):
        single = case.only(index)
        brute = single.brute(single.posterior(prior), 1e-5)
        checks.add("limits", f"bin {index}", limit, *brute.quantile(1 - credibility, 1, limit))


def random_strengths(case, post):
    """One in the bulk, and one in a tail."""
    return post.ppf([case.rng.uniform(0.05, 0.95), case.rng.choice([1e-4, 0.01, 0.99, 0.9999])])


def check_method2_prior(checks, case):
    prior, post = rp.prior(case.model, "method2"), case.posterior("method1")
    for x in random_strengths(case, post):
        information, error = np.sum([direct.wide_information(parts, x) for parts in case.bins], axis=0)
        truth = math.sqrt(information) / x
        checks.add("Method 2 prior", f"at {x!r}", prior(x), truth, truth * error / information)


def check_divergence(checks, case):
    post = case.posterior("method1")
    x, proxy = random_strengths(case, post)
    truth, error = direct.wide_divergence(case.bins[0], x, proxy)
    found = post.marginal.divergences(np.array([x]), np.array([proxy]), "marginal")[0][0, 0]
    quoted = post.marginal.loss_accuracy * found + 1e-12
    checks.add("divergences", f"at {x!r}, {proxy!r}", rp.Estimate(found, quoted), truth, error)


def check_method1_density(checks, case):
    post = case.posterior("method1")
    strengths, factors = random_strengths(case, post), []
    for x in strengths:
        for fineness in (1.7, 2.1):
            rules = [
                direct.yield_rule(*pair, x, fineness) for pair in zip(case.bins, case.counts, strict=True)
            ]
            if any(rule is None for rule in rules):
                return
            factors.append(math.log(direct.mean_root_information(rules) / x))
    coarse, fine = np.reshape(factors, (2, 2)).T
    truth, (first, second) = case.log_likelihood(strengths) + fine, map(post.logpdf, strengths)
    found = rp.Estimate(second - first, first.error + second.error)
    error = np.abs(fine - coarse).sum() + 1e-9
    checks.add("Method 1 density", f"at {strengths.tolist()}", found, truth[1] - truth[0], error, scale=1)


def check_conditional(checks, case):
    check_evidence(checks, case, "conditional")


FEW, MANY, ANY = (-3, 1.7), (0, 9), (-3, 6.5)
SEVERAL = {"bins": [2, 3, 5, 12]}
MIXED = {"bins": [1, 1, 2, 4], "components": [2, 2, 3, 5]}
SMALL, LARGE, BINS, PARTS = (
    "One bin, to 150 events",
    "One bin, to 3×10⁹",
    "2 to 12 bins",
    "2 to 5 backgrounds",
)
POINTS = "Single strengths"

# Each family's region, number of models, check, and keywords of `Case`.
FAMILIES = {
    "few": (SMALL, 800, check_summaries, {"sizes": FEW}),
    "many": (LARGE, 700, check_summaries, {"sizes": MANY}),
    "bins": (BINS, 200, check_summaries, {"sizes": ANY, **SEVERAL}),
    "crowd": ("100 to 3,000 bins", 8, check_summaries, {"sizes": (-1, 1.3), "bins": [100, 400, 3000]}),
    "mixed": (PARTS, 150, check_summaries, {"sizes": FEW, **MIXED}),
    "mixed-many": (PARTS, 30, check_summaries, {"sizes": (2, 6.5), **MIXED}),
    "few-loss": (SMALL, 150, check_evidence, {"sizes": FEW, "widest": 1.0}),
    "wide-loss": (SMALL, 30, check_evidence, {"sizes": FEW}),
    "many-loss": (LARGE, 30, check_evidence, {"sizes": MANY, "widest": 0.4}),
    "many-wide-loss": (LARGE, 20, check_evidence, {"sizes": (2, 4.5)}),
    "bins-loss": (BINS, 60, check_evidence, {"sizes": FEW, **SEVERAL}),
    "mixed-loss": (PARTS, 50, check_evidence, {"sizes": FEW, "widest": 1.0, **MIXED}),
    "conditional": ("Conditional loss", 50, check_conditional, {"sizes": ANY}),
    "few-z": (SMALL, 500, check_z_pp, {"sizes": FEW}),
    "many-z": (LARGE, 500, check_z_pp, {"sizes": MANY}),
    "bins-z": (BINS, 500, check_z_pp, {"sizes": FEW, "whole": True, **SEVERAL}),
    "pair-z": (BINS, 150, check_z_pp, {"sizes": (-1, 1.5), "whole": True, "bins": [2]}),
    "mixed-z": (PARTS, 300, check_z_pp, {"sizes": FEW, "whole": True, **MIXED}),
    "batch": ("Batches of 32", 20, check_batch, {"sizes": ANY, "widest": 0.95, "bins": [32]}),
    "prior": (POINTS, 300, check_method2_prior, {"sizes": (-3, 9)}),
    "divergence": (POINTS, 200, check_divergence, {"sizes": (-3, 9)}),
    "factor": (POINTS, 100, check_method1_density, {"sizes": (-3, 2.5), **SEVERAL}),
    "mixed-factor": (POINTS, 60, check_method1_density, {"sizes": (-3, 1), "bins": [2], "components": [2]}),
}


def case_of(family, seed, index):
    return Case(np.random.default_rng([seed, index, *family.encode()]), **FAMILIES[family][-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=f"any of {', '.join(FAMILIES)}; all by default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--share", type=float, default=1.0, help="of the usual number of models")
    parser.add_argument("--only", type=int, nargs="+", help="the models to repeat, by number")
    args, tally = parser.parse_args(), Tally()
    for family in args.families or FAMILIES:
        region, size, check, _ = FAMILIES[family]
        start, indices = time.process_time(), args.only or range(math.ceil(args.share * size))
        for index in indices:
            checks = Checks(tally, region, f"{family} {index}")
            with checks.attempt("whole models"), np.errstate(all="ignore"):
                check(checks, case_of(family, args.seed, index))
        print(f"{family}: {len(indices)} models in {time.process_time() - start:.1f} s", file=sys.stderr)
    tally.finish()


if __name__ == "__main__":
    main()
