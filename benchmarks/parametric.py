"""Time parametric fits: python benchmarks/parametric.py --data DIR [--baselines DIR --root-python PYTHON]"""

import harness  # isort: skip

import numpy as np

import refprior as rp
from refprior.models.priors import Free

DIJET = "(1-x/13000)^p1 / (x/13000)^(p2 + p3*log(x/13000))"
RANGES = {"p1": Free(10, -100, 100), "p2": Free(5, -50, 50), "p3": Free(0, -10, 10)}


def dijet(background, nuisances):
    shapes = rp.shapes.gaussian(3000, 150), rp.shapes.formula(DIJET)
    return rp.UnbinnedModel(rp.Gamma(1, 0.1), background, (1500, 8000), *shapes, nuisances=nuisances)


def limit(model, observed, prior="method1", **settings):
    return rp.posterior(model, observed, prior, workers=1, **settings).upper_limit()


def main():
    """Every time includes building or reading the model."""
    options = harness.parser(__doc__).parse_args()
    truth = dijet(1e5, {"p1": 8.0, "p2": 5.2, "p3": 0.05})
    events = truth.simulate(0.0, truth.central_nuisances(), np.random.default_rng(1))
    seconds = harness.seconds(lambda: limit(dijet(Free(1e5), RANGES), events), 3)
    harness.row("Limit, four-parameter dijet function, 100,000 events", seconds, "2 s")
    card = options.data / "roofit/combine/benchmarks/summer11/hgg/hgg_8cats.txt"
    seconds = harness.seconds(lambda: limit(*rp.load(card, mass=115)), 1)
    harness.row("Limit, H → γγ in eight categories", seconds, "5 s")
    path = options.data / "roofit/roostats/gauss_exp_1000.root"
    script = options.baselines and options.baselines / "roostats_mcmc.py"
    theirs = harness.peer(options.root_python, script, path, "--chains", 30)
    seconds = harness.seconds(lambda: limit(*rp.load(path), "flat", tolerance=0.01), 21)
    work = "Limit to 1%, RooWorkspace of 1,000 events, against RooStats' MCMCCalculator"
    harness.row(work, seconds, "100×", theirs and theirs["cpu_s_for_1_percent"])


if __name__ == "__main__":
    main()
