"""Asymptotic CLs against pyhf on random workspaces: python benchmarks/accuracy/cls.py [SEED] [CASES]

pyhf fits with tight tolerances, within bounds too wide to matter. Its values are good to about 1e-4.
"""

import sys

import numpy as np
import pyhf
from tally import Tally

import refprior as rp

PYHF_ERROR = 3e-4


def workspace(rng, kind):
    """A search of one to three bins; with ``kind`` "control region", a free factor and its control bin."""
    bins = rng.integers(1, 4)
    background, signal = 10 ** rng.uniform(0, 2.5, bins), rng.uniform(0.2, 1, bins)

    def modifier(name, kind, data=None):
        return {"name": name, "type": kind, "data": data}

    def norm(name):
        size = rng.uniform(0.02, 0.3)
        return modifier(name, "normsys", {"hi": 1 + size, "lo": 1 - size * rng.uniform(0.5, 1.2)})

    shift = background * rng.uniform(-0.15, 0.15, bins)
    shape = {"hi_data": list(background + shift), "lo_data": list(background - 0.8 * shift)}
    errors = list(background * rng.uniform(0.03, 0.2, bins))
    modifiers = [norm("a"), modifier("b", "histosys", shape)]
    modifiers.append(modifier("stat", rng.choice(["staterror", "shapesys"]).item(), errors))
    signal *= 2.5 / np.sqrt(signal**2 @ (1 / (background + (0.2 * background) ** 2)))
    samples = [
        {"name": "signal", "data": list(signal), "modifiers": [modifier("mu", "normfactor"), norm("c")]},
        {"name": "background", "data": list(background), "modifiers": modifiers},
    ]
    channels, means = [{"name": "search", "samples": samples}], [background + rng.choice([0, 0, 1]) * signal]
    if kind == "control region":
        modifiers.append(free := modifier("k", "normfactor"))
        means.append([background.sum() * rng.uniform(2, 20) + 20])
        channels.append(
            {"name": "side", "samples": [{"name": "background", "data": means[1], "modifiers": [free]}]}
        )
    return {
        "channels": channels,
        "observations": [
            {"name": channel["name"], "data": rng.poisson(mean).tolist()}
            for channel, mean in zip(channels, means, strict=True)
        ],
        "measurements": [
            {"name": "main", "config": {"poi": "mu", "parameters": [{"name": "mu", "bounds": [[0, 50]]}]}}
        ],
        "version": "1.0.0",
    }


def pyhf_values(document, strength):
    space = pyhf.Workspace(document)
    model = space.model()
    observed, expected = pyhf.infer.hypotest(strength, space.data(model), model, return_expected_set=True)
    return float(observed), *map(float, expected)


if __name__ == "__main__":
    seed, cases = map(int, [*sys.argv[1:], *("0", "100")[len(sys.argv) - 1 :]])
    pyhf.set_backend("numpy", pyhf.optimize.scipy_optimizer(tolerance=1e-11))
    tally = Tally()
    for case in range(cases):
        kind = ("constrained", "control region")[case % 2]
        document = workspace(np.random.default_rng([seed, case]), kind)
        with tally.attempt(f"CLs, {kind}", case):
            cls = rp.AsymptoticCLs(*rp.load(document))
            found, limit = cls.at(1.0), cls.limits(0.95).observed
            for ours, theirs in zip(
                (found.observed, *found.expected), pyhf_values(document, 1.0), strict=True
            ):
                tally.add(f"CLs, {kind}", case, ours, theirs, truth_error=PYHF_ERROR * theirs)
            level = pyhf_values(document, limit)[0]
            tally.add(f"pyhf's CLs at our limit, {kind}", case, level, 0.05, truth_error=PYHF_ERROR * 0.05)
    tally.finish()
