"""Seeded random custom models, in random units and parametrisations, against grids and exact sums."""

import argparse
import contextlib
import math
import sys
import time

import numpy as np
from custom_families import FAMILIES, Case, between
from scipy import optimize, special, stats
from tally import Tally

import refprior as rp
from refprior.inference.evidence import significance_of


def reparametrise(case: Case, rng):
    """The model in θ = forward(t), and that function."""
    unit, low = between(rng, 1e-12, 1e12) if rng.random() < 0.6 else 1.0, case.support[0]
    kinds = ["same"] * 2 + ["negated"] + ["log", "root", "inverse"] * bool(low == 0 and case.null != 0)
    kind = "same" if case.exact or case.prior == "flat" else rng.choice(kinds + ["root"] * (low == 0))
    there, back = {
        "same": (lambda t: t, lambda t: t),
        "negated": (lambda t: -t, lambda t: -t),
        "log": (np.log, np.exp),
        "root": (np.sqrt, np.square),
        "inverse": (np.reciprocal, np.reciprocal),
    }[kind]

    def forward(t):
        return unit * there(np.float64(t))

    with np.errstate(divide="ignore"):
        support = sorted(map(forward, case.support))
    model = rp.CustomModel(
        lambda data, theta, **nuisances: case.logpdf(data, back(theta / unit), **nuisances),
        lambda theta, rng, **nuisances: case.sample(back(theta / unit), rng, **nuisances),
        support,
        null=None if case.null is None else forward(case.null),
        nuisances=case.nuisances,
    )
    return model, forward, f"{kind}, unit {unit:.2g}"


class Grid:
    """The posterior by the trapezoidal rule, on cells that narrow toward its bulk and its ends."""

    def __init__(self, case: Case, cells: int) -> None:
        self.case, (low, high) = case, case.possible or case.support
        whole = math.isinf(low) and math.isinf(high)
        centre, width = 0.0, 1.0
        for size in (min(cells, 2000),) * 3 + (cells,):
            reach = 1e12 if whole else 35 if low or math.isfinite(high) else 80
            self.steps = np.linspace(*np.arcsinh((np.array([-reach, reach]) - centre) / width), size + 1)
            u = centre + width * np.sinh(self.steps)
            if whole:
                t, slopes = u, 1.0
            elif math.isfinite(high - low):
                t, slopes = low + (high - low) * special.expit(u), special.expit(u) * special.expit(-u)
            else:
                t, slopes = low + np.exp(u) if math.isfinite(low) else high - np.exp(-u), None
                slopes = np.exp(u if math.isfinite(low) else -u)
            with np.errstate(all="ignore"):
                logs = case.log_posterior(t) + np.log(slopes * np.cosh(self.steps))
            logs = np.where(logs < math.inf, logs, -math.inf)
            masses = np.exp(logs - logs.max())
            self.t, self.masses = t, masses / masses.sum()
            self.below = np.cumsum(self.masses) - self.masses / 2
            self.above = np.cumsum(self.masses[::-1])[::-1] - self.masses / 2
            first, centre, last = np.interp([0.16, 0.5, 0.84], self.below, u)
            width = (last - first) / 2

    def quantile(self, probability):
        return float(np.interp(probability, self.below, self.t))

    def loss(self, proxy):
        kept = self.masses > 1e-25
        t, divergence = self.t[kept], self.case.divergence
        with np.errstate(all="ignore"):
            return self.masses[kept] @ np.minimum(divergence(t, proxy), divergence(proxy, t))

    def intrinsic(self, credibility):
        def ends(p):
            return self.quantile(p), self.quantile(p + credibility)

        def tilt(p):
            return np.subtract(*map(self.loss, ends(p)))

        least, most = 1e-9, 1 - credibility - 1e-9
        return ends(
            least if tilt(least) < 0 else most if tilt(most) > 0 else optimize.brentq(tilt, least, most)
        )

    def z_brc(self):
        """None if no strength beyond the bulk has the null's loss."""
        null, middle = self.case.null, self.quantile(0.5)
        level, far = self.loss(null), self.t[self.masses > 1e-200][-1 if null < middle else 0]
        if not self.loss(middle) < level < self.loss(far):
            return None
        other = optimize.brentq(
            lambda t: min(self.loss(t) - level, 1e3), middle, far, xtol=1e-300, rtol=1e-12
        )
        with np.errstate(divide="ignore"):
            pairs = zip(sorted([null, other]), (self.below, self.above), strict=True)
            return stats.norm.isf(sum(np.exp(np.interp(t, self.t, np.log(tail))) for t, tail in pairs))

    def figures(self, forward):
        rising = forward(self.quantile(0.6)) > forward(self.quantile(0.4))
        points = [forward(self.quantile(p if rising else 1 - p)) for p in (0.95, 0.16, 0.84)]
        figures = dict(zip(("limit", "central low", "central high"), points, strict=True))
        if self.case.divergence:
            figures["intrinsic low"], figures["intrinsic high"] = sorted(map(forward, self.intrinsic(0.68)))
        if self.case.null is not None:
            figures |= {"brc": self.loss(self.case.null), "z_brc": self.z_brc(), "z_pp": self.case.z_pp}
        return figures


def figures_of(post, with_loss: bool, loss=None):
    """The results by name, one at a time, so that a refusal spares those before it."""
    yield "limit", post.upper_limit()
    for kind in ("central", "intrinsic")[: 1 + with_loss]:
        pieces = post.interval(0.68, kind, loss).pieces
        yield from ((f"{kind} low", pieces[0][0]), (f"{kind} high", pieces[-1][1]))
    if with_loss and post.model.null is not None:
        found = significance_of(post, loss)
        yield from ((name, getattr(found, name)) for name in ("brc", "z_brc", "z_hpd", "z_pp"))


def truths_of(case: Case, forward, with_loss: bool):
    """Each figure's value and error."""
    if case.exact is None:
        fine, coarse = (Grid(case, cells).figures(forward) for cells in (case.cells, case.cells // 2))
        known = [name for name in fine if fine[name] is not None and coarse[name] is not None]
        return {name: (fine[name], abs(fine[name] - coarse[name])) for name in known}
    figures = {}
    with contextlib.suppress(rp.ComputationError):  # The profile loss can be refused for huge counts.
        figures.update(figures_of(rp.posterior(case.exact, case.data, case.prior), with_loss, "profile"))
    # Only with an excess do both engines count the same outcomes as more signal-like.
    if case.data < case.exact.central_nuisances()[-1]:
        figures.pop("z_pp", None)
    units = {name: 1.0 if name.startswith(("z_", "brc")) else forward(1.0) for name in figures}
    return {k: (v * units[k], v.error * units[k]) for k, v in figures.items() if v is not None}


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--models", type=int, default=30, help="in each family")
    options.add_argument("--first-seed", type=int, default=0)
    options.add_argument("--family", nargs="*", choices=[f.__name__ for f in FAMILIES.values()])
    options.add_argument("--limits-only", action="store_true")
    options.add_argument("--verbose", action="store_true", help="print each model's time and pulls")
    chosen, tally = options.parse_args(), Tally(sampled=True)
    for title, family in FAMILIES.items():
        if chosen.family and family.__name__ not in chosen.family:
            continue
        for seed in range(chosen.first_seed, chosen.first_seed + chosen.models):
            rng = np.random.default_rng([seed, *family.__name__.encode()])
            case = family(rng)
            model, forward, how = reparametrise(case, rng)
            label = f"{family.__name__} {seed} ({case.name}; {case.prior}; {how})"
            truths, start, shown = truths_of(case, forward, not chosen.limits_only), time.process_time(), []
            width = truths["central high"][0] - truths["central low"][0]
            with tally.attempt(f"{title}: limits, intervals", label):
                post = rp.posterior(model, case.data, case.prior, seed=seed)
                for name, found in figures_of(post, "intrinsic low" in truths and not chosen.limits_only):
                    if name not in truths or found is None or math.isinf(truths[name][0]):
                        continue
                    (truth, error), evidence = truths[name], name.startswith(("z_", "brc"))
                    tally.add(
                        f"{title}: {'BRC, Z' if evidence else 'limits, intervals'}",
                        f"{name} of {label}",
                        found,
                        truth,
                        truth_error=error,
                        scale=max(abs(truth), 1.0) if evidence else width,
                    )
                    shown.append(f"{(found - truth) / (math.hypot(found.error, error) or math.nan):.1f}")
                    if name == "limit":
                        shown.append(f"[{time.process_time() - start:.1f} s]")
            if chosen.verbose:
                print(label, *shown, f"[{time.process_time() - start:.1f} s]", file=sys.stderr, flush=True)
    tally.finish()


if __name__ == "__main__":
    main()
