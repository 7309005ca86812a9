"""Time unbinned models: python benchmarks/unbinned.py --data DIR [--peer-python PYTHON]"""

import harness  # isort: skip

import runpy
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

import refprior as rp

HERE = Path(__file__).parent
WINDOW = (100, 160)
PEAK, FALLING = stats.norm(125, 2), stats.expon(0, 40)
NUISANCES = {"mass": stats.norm(125, 1), "width": rp.Gamma(2, 0.3), "slope": stats.norm(-0.025, 0.005)}


def fixed(size):
    return rp.UnbinnedModel(rp.Gamma(1, 0.1), rp.Gamma(size, 0.1 * size), WINDOW, PEAK, FALLING)


def uncertain(size=1000):
    shapes = rp.shapes.gaussian("mass", "width"), rp.shapes.exponential("slope")
    yields = rp.Gamma(1, 0.1), rp.Gamma(size, 0.1 * size)
    return rp.UnbinnedModel(*yields, WINDOW, *shapes, nuisances=NUISANCES)


def events_of(size, strength=0.0):
    model = fixed(size)
    return model.simulate(strength, model.central_nuisances(), np.random.default_rng(1))


def limit(model, events, prior="method1", **settings):
    return rp.posterior(model, events, prior, workers=1, **settings).upper_limit()


def fixed_shapes():
    """Every time includes building the model."""
    for size, target, repeats in ((1000, "20 ms", 21), (10**4, "", 7), (10**5, "", 3), (10**6, "5 s", 3)):
        events = events_of(size)
        seconds = harness.seconds(lambda n=size, x=events: limit(fixed(n), x), repeats)
        harness.row(f"Limit, fixed shapes, {size:,} events", seconds, target)
    events = events_of(1000, 60)
    harness.row(
        "Search, fixed shapes, 1,000 events", harness.seconds(lambda: rp.search(fixed(1000), events)), ""
    )


def shape_nuisances(options):
    for strength in (0, 60):
        events = events_of(1000, strength)
        with tempfile.TemporaryDirectory() as folder:
            np.savetxt(path := Path(folder) / "events.txt", events)
            nuts = harness.peer(options.peer_python, HERE / "unbinned_nuts.py", path)
        theirs = nuts and nuts["seconds"] * (nuts["upper_limit_error"] / nuts["upper_limit"] / 0.01) ** 2
        for prior in ("flat", "method1"):
            seconds = harness.seconds(lambda x=events, p=prior: limit(uncertain(), x, p, tolerance=0.01))
            work = f"Limit to 1%, three shape nuisances, {strength} signal events, {prior}"
            harness.row(work, seconds, "10×", theirs)
        if nuts:
            ours = limit(uncertain(), events, "flat", tolerance=0.001)
            if abs(ours - nuts["upper_limit"]) > 4 * np.hypot(ours.error, nuts["upper_limit_error"]):
                raise SystemExit(f"the limits differ: {ours} here, but {nuts} by NUTS")
    for work, call in (
        ("Search", lambda: rp.search(uncertain(), events)),
        ("Fit", lambda: rp.fit_summary(rp.posterior(uncertain(), events, workers=1))),
        ("Method 2 limit", lambda: limit(uncertain(), events, "method2")),
    ):
        harness.row(f"{work}, three shape nuisances", harness.seconds(call, 3), "")


def gerda(options):
    read = runpy.run_path(str(HERE.parent / "examples" / "gerda.py"))["read"]
    seconds = harness.seconds(lambda: limit(*read(options.data / "unbinned" / "gerda")), 1)
    harness.row("Limit, GERDA Phase II, 408 partitions and 818 nuisances", seconds, "")


def main():
    options = harness.parser(__doc__).parse_args()
    fixed_shapes()
    shape_nuisances(options)
    gerda(options)


if __name__ == "__main__":
    main()
