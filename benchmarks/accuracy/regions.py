"""The model-independent table of ATLAS's sbottom region A: python benchmarks/accuracy/regions.py BkgOnly.json

The oracle draws every nuisance from its prior, has pyhf compute the yields, and weights the draws by the
control region's likelihood. With a flat prior on the signal events, each draw's tail is then Q(n + 1, s + b).
"""

import json
import sys
from pathlib import Path

import numpy as np
import pyhf
from scipy import optimize, special, stats

import refprior as rp

REGIONS = {"SR_meff": [0, 1, 2], "SR_meff bin 1": [0], "SR_meff bin 2": [1], "SR_meff bin 3": [2]}
BATCHES, DRAWS = 300, 200


def weighted_draws(path):
    """The signal region's backgrounds by [batch, draw, bin], their weights, and its counts."""
    workspace = pyhf.Workspace(json.loads(Path(path).read_text()))
    model = workspace.model(poi_name=None, batch_size=DRAWS, clip_sample_data=0.0)
    config, counts, rng = model.config, np.array(workspace.data(model, False)), np.random.default_rng(1)
    control, signal = (config.channel_slices[name] for name in ("CRtt_meff", "SR_meff"))
    yields, weights = [], []
    for _ in range(BATCHES):
        points = np.empty((DRAWS, config.npars))
        for name in config.par_order:
            own, where = config.param_set(name), config.par_slice(name)
            size = (DRAWS, own.n_parameters)
            if own.constrained:
                points[:, where] = rng.normal(own.auxdata, own.width(), size)
            else:
                points[:, where] = rng.uniform(0.3, 2.2, size)
        means = model.expected_actualdata(points)
        yields.append(means[:, signal])
        weights.append(stats.poisson.pmf(counts[control], means[:, control]).prod(axis=1))
    return np.array(yields), np.array(weights), counts[signal]


def oracle(background, weights, count):
    def tail(events):
        return np.sum(weights * special.gammaincc(count + 1, events + background))

    limit = optimize.brentq(lambda events: tail(events) / tail(0) - 0.05, 0.1, 100, xtol=1e-4)
    return np.average(background, weights=weights), limit


def main(path):
    options = {"control_channels": "CR*", "regions": list(REGIONS), "workers": 1}
    print(rp.model_independent_table(path, cls=True, **options))
    table = rp.model_independent_table(path, prior="flat", **options)
    yields, weights, counts = weighted_draws(path)
    pulls = []
    for name, bins in REGIONS.items():
        background, count = yields[..., bins].sum(axis=-1), counts[bins].sum()
        parts = [oracle(background[k::10], weights[k::10], count) for k in range(10)]
        errors = np.std(parts, axis=0, ddof=1) / np.sqrt(10)
        ours = table[name].values["background"], table[name].upper_limit
        for what, found, true, error in zip(
            ("background", "limit"), ours, oracle(background, weights, count), errors, strict=True
        ):
            pulls.append((found - true) / np.hypot(found.error, error))
            print(f"{name}, flat, {what}: {found:.3f} ± {found.error:.3f}, oracle {true:.3f} ± {error:.3f}")
    sys.exit(bool(np.abs(pulls).max() > 3.5))


if __name__ == "__main__":
    main(sys.argv[1])
