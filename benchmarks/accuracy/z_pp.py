"""Z_PP against exact sums on random two-bin models: python benchmarks/accuracy/z_pp.py [FIRST] [MODELS]

The oracle sums the probabilities of all counts whose likelihood ratio, from fits on a grid, is as large.
"""

import sys
from pathlib import Path

from tally import Tally

from refprior.engines.protocol import Sampling
from refprior.engines.select import engine_for
from refprior.numerics.normal import z_value

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from null_test.two_bins import KINDS, TwoBins, miss


def main(first=0, models=5):
    tally = Tally(sampled=True)
    for kind in KINDS:
        for seed in range(first, first + models):
            case = TwoBins(kind, seed)
            for aim in (1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0):
                counts = case.counts_near(aim)
                root, ends = case.z(counts)
                # The oracle can't decide if the counts beyond its table matter, or if ties do.
                if root < 0.3 or not ends[1] - ends[0] < 0.03:
                    continue
                with tally.attempt(kind, (seed, counts)):
                    observed, sampling = case.model.validate(counts), Sampling(seed=100 * seed + int(aim))
                    z = z_value(engine_for(case.model).marginal(observed, sampling).background_tail().log_p)
                    tally.add(kind, (seed, counts), z, z - miss(z, ends), scale=1)
    tally.finish()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
