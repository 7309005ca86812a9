"""Excluded masses and interpolated theories against smooth surfaces whose answers are known.

Run as `python benchmarks/accuracy/exclusion.py [CASES FIRST_SEED]`. The limits carry no sampling error,
so each quoted error is that of the interpolation alone.
"""

import sys

import numpy as np
from scipy.optimize import brentq
from tally import Tally

from refprior.numerics.estimate import Estimate
from refprior.scans.exclusion import exclusion
from refprior.scans.points import Point
from refprior.scans.results import Scan
from refprior.scans.theory import Theory, with_theory


def scan_of(places, log_limit):
    labels = ("m1", "m2")[: len(places[0])]
    points = [
        Point(str(p), dict(zip(labels, p, strict=True)), {"upper_limit": Estimate(np.exp(log_limit(*p)))})
        for p in places
    ]
    return Scan(labels, tuple(points), {"prior": "method1", "credibility": 0.95})


def masses(rng, regular):
    steps = np.ones(rng.integers(8, 25)) if regular else rng.choice([1, 2], rng.integers(8, 25))
    return 200 + 1800 * np.concatenate(([0], np.cumsum(steps))) / steps.sum()


def falling(rng):
    """The logarithm of a cross section that falls as parton luminosities do."""
    power, cut, ripple, length = rng.uniform((2, 0, 0, 200), (6, 12, 0.2, 500))
    return lambda m: -power * np.log(m) + cut * np.log(1 - m / 6500) + ripple * np.sin(m / length)


def line(tally, seed):
    rng = np.random.default_rng(seed)
    grid, theory, floor = masses(rng, seed % 2), falling(rng), rng.uniform(100, 1500)
    tip = rng.uniform(400, 1900)

    def log_limit(m):
        return np.log(1 + (floor / m) ** 2) - theory(m) - np.log(1 + (floor / tip) ** 2) + theory(tip)

    kind = "even steps" if seed % 2 else "uneven steps"
    scan = scan_of([(m,) for m in grid], log_limit)
    if ranges := exclusion(scan).ranges["observed"]:
        truth = brentq(log_limit, 0.99 * tip, 1.01 * tip)
        tally.add(f"Mass limit on a line, {kind}", seed, ranges[-1].high.value, truth)
    at = rng.uniform(200, 2000)
    table = Theory({m: np.exp(theory(m)) for m in grid}, "theory", "pb")
    (point,) = with_theory(scan_of([(at,)], log_limit), table).points
    tally.add(f"Theory between rows, {kind}", seed, point.figures["theory_cross_section"], np.exp(theory(at)))


def plane(tally, seed):
    rng = np.random.default_rng(seed)
    kind = ("triangular grid", "grid with holes", "scattered points")[seed % 3]
    step, theory = rng.choice([75, 100, 150]), falling(rng)
    places = np.array([(a, b) for a in np.arange(200, 2001, step) for b in np.arange(0, a - 50, step)], float)
    inner = (places[:, 1] > 0) & (places[:, 0] - places[:, 1] > 200)
    if kind == "grid with holes":
        places = places[~inner | (rng.random(len(places)) > 0.2)]
    elif kind == "scattered points":
        places[inner] += rng.uniform(-0.45, 0.45, (inner.sum(), 2)) * step
    tip, soft, best = rng.uniform((900, 400, 0), (1700, 900, 500))

    def log_limit(a, b):
        def raw(a, b):
            return -theory(a) + 3 * np.log(1 + (soft / (a - b)) ** 2) + ((b - best) / 900) ** 2

        return raw(a, b) - raw(tip, 0)

    a, b = np.meshgrid(np.arange(200, 2000, 0.5), np.arange(0, 1800, 2.0))
    with np.errstate(all="ignore"):
        excluded = (log_limit(a, b) < 0) & (a - b > 50)
    reach = exclusion(scan_of(places.tolist(), log_limit)).reach["observed"]
    for label, values, spacing in (("m1", a, 0.5), ("m2", b, 2.0)):
        if reach and reach[label].kind == "crossing":
            truth = values[excluded].max() + spacing / 2
            tally.add(f"Reach in a plane, {kind}", seed, reach[label].value, truth, truth_error=spacing / 2)


if __name__ == "__main__":
    cases, first = map(int, sys.argv[1:] or (300, 0))
    tally = Tally()
    for seed in range(first, first + cases):
        plane(tally, seed)
        for repeat in range(5):
            line(tally, 5 * seed + repeat)
    tally.finish()
