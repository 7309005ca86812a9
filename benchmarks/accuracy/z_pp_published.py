"""Z_PP on published models with injected signals, beside the asymptotic Z and unweighted toys.

Those toys share the test's fits, but none of its importance sampling. Where Z_PP is about 3 they are plain,
and the share of them that reach the data's likelihood ratio is the false-discovery rate of a search with that
threshold. A larger Z_PP that is far from the asymptotic Z is checked by subset simulation.
"""

import argparse
import math
import time
from pathlib import Path

import numpy as np
from published_models import SOURCES, read_source
from subset_simulation import subset_log_p
from tally import Tally

import refprior as rp
from refprior.engines.null_test.poisson import PoissonEnsemble
from refprior.engines.profile.fit import Likelihood
from refprior.engines.profile.toys import TemplateFitter, template_test
from refprior.engines.protocol import Sampling
from refprior.models.template.model import TemplateModel
from refprior.numerics.estimate import Estimate
from refprior.numerics.normal import z_value

# On stau a false signal needs an excess in SR2, since one nuisance explains any in SR1.
_GUIDES = {"stau": 3}


def injected(model, z):
    """The nominal counts with a signal whose asymptotic significance is about this."""
    signal, background = model.yields(model.central_nuisances())
    low, high, strength = 0.0, math.inf, z / math.sqrt(signal**2 @ (1 / (np.abs(background) + 1)))
    for _ in range(16):
        counts = np.round(np.maximum(strength * signal + background, 0.0))
        likelihood = Likelihood(model, counts)
        root = math.sqrt(2 * max(likelihood.null_fit.value - likelihood.best_fit().value, 0.0))
        if abs(root - z) < 0.15:
            break
        low, high = (strength, high) if root < z else (low, strength)
        strength = math.sqrt(low * high) if low and high < math.inf else strength * (2 if root < z else 0.6)
    return counts


def plain_toys(model, counts, size, rng):
    """Z from unweighted toys. Each that passes has its fits confirmed."""
    ensemble, passed, possible = PoissonEnsemble(TemplateFitter(model, counts)), 0, 0
    ensemble.seeds(ensemble.observed, rng)
    for _ in range(size // 1000):
        deviates = rng.standard_normal((1000, ensemble.truths.size))
        toys = ensemble.simulate(deviates, np.zeros((1000, model.bins)), rng)
        roots = toys.statistics(np.arange(1000), ensemble.observed)
        if (rows := np.flatnonzero(roots >= ensemble.observed)).size:
            passed += np.count_nonzero(toys.confirmed(rows) >= ensemble.observed)
        possible += np.count_nonzero(~np.isnan(roots))
    return z_value(Estimate(math.log(passed / possible), passed**-0.5)) if passed else None


def subset_toys(model, counts, size, rng, cell=None):
    """Z from five runs of subset simulation."""
    ensemble = PoissonEnsemble(TemplateFitter(model, counts))
    ensemble.seeds(ensemble.observed, rng)
    return z_value(subset_log_p(ensemble, size, 5, rng, cell))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data files")
    parser.add_argument("--source", nargs="+", choices=SOURCES, default=list(SOURCES))
    parser.add_argument("--z", nargs="+", type=float, default=[3.0, 5.0, 7.0])
    parser.add_argument("--toys", type=int, default=30_000, help="plain toys, where Z_PP is below 3.5")
    parser.add_argument("--level", type=int, default=400, help="toys in each level of a subset simulation")
    parser.add_argument("--gap", type=float, default=0.45, help="the least |Z_PP − z_profile| that gets one")
    parser.add_argument("--seed", type=int, default=0)
    options, tally = parser.parse_args(), Tally(sampled=True)
    print("| Model | z_profile | Z_PP | Seconds | Unweighted toys |\n|---|---|---|---|---|")
    for source in options.source:
        model = TemplateModel(read_source(options.data, source))
        for aim in options.z:
            with tally.attempt("unweighted toys", (source, aim)):
                counts, start = injected(model, aim), time.process_time()
                tail = template_test(model, counts).tail(Sampling(seed=options.seed))
                if tail is None or tail.log_p is None:
                    raise rp.ComputationError("there is no Z_PP")
                z, seconds, shown = z_value(tail.log_p), time.process_time() - start, ""
                rng, plain = np.random.default_rng(options.seed), None
                if z < 3.5:
                    plain = plain_toys(model, counts, options.toys, rng)
                if plain is None and options.level and abs(z - tail.root) > options.gap:
                    plain = subset_toys(model, counts, options.level, rng, _GUIDES.get(source))
                if plain is not None:
                    tally.add("unweighted toys", (source, aim), z, plain, truth_error=plain.error, scale=1)
                    shown = f"{plain:.2f} ± {plain.error:.2f}"
                print(
                    f"| {source} | {tail.root:.2f} | {z:.2f} ± {z.error:.2f} | {seconds:.1f} | {shown} |",
                    flush=True,
                )
    print()
    tally.finish()


if __name__ == "__main__":
    main()
