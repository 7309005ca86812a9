"""Time a whole search at a 5σ excess on one core: python benchmarks/searches.py --data DIR"""

import harness  # isort: skip

import itertools
import sys
from pathlib import Path

import refprior as rp
from refprior.models.combination import as_spec

sys.path.insert(0, str(Path(__file__).parent / "accuracy"))
from published_models import read_source
from z_pp_published import injected


def time_search(name, model, counts, target):
    seeds = itertools.count()
    harness.row(
        name, harness.seconds(lambda: rp.search(model, counts, seed=next(seeds), workers=1), 5), target
    )


if __name__ == "__main__":
    folder = harness.parser(__doc__).parse_args().data
    table = rp.load(folder / "counting" / "fifty_bins.csv")[0]
    time_search("Fifty bins", table, injected(rp.TemplateModel(as_spec(table)), 5), "0.1 s")
    for name in ("sbottom A", "3L eRJR"):
        model = rp.TemplateModel(read_source(folder, name))
        time_search(name, model, injected(model, 5), "1 s")
