"""The sampled engine on published models with hard data, and on small models with many modes.

python benchmarks/accuracy/published.py --data DIR --seed 1 --cases 28 --small 30 --cache DIR
python benchmarks/accuracy/published.py --data DIR --seed 1 --share 1/2    # and 2/2 in a second process
python benchmarks/accuracy/published.py --data DIR --seed 1 --case published:7 small:12

The oracles take the model's yields and priors from refprior, so this tests inference and not reading.
To look into a case, `case("published", seed, number, folder)` gives its model, counts and settings.
"""

import argparse
import contextlib
import functools
import hashlib
import json
import math
import signal
import time
from collections import Counter
from pathlib import Path

import numpy as np
import published_oracle
import published_quadrature
import published_target
from published_models import SOURCES, published_case, small_case
from tally import Tally

import refprior as rp
from refprior.inference.evidence import brc_of, z_pp_of

# Beyond this pull a new run of the tempering oracle, with this many times the particles, replaces the first.
_SUSPECT, _CLOSER = 3.0, 4


def case(family, seed, number, folder=None):
    """The model, counts and `Settings` of a case in the family "published" or "small"."""
    return published_case(seed, number, folder) if family == "published" else small_case(seed, number)


def fingerprint(model, counts, settings):
    """Names a case by what the oracles see of it and by their code, so that a change in either renames it."""
    priors = published_target.Priors(model, settings.prior == "flat")
    nuisances = priors.nuisances(2 * np.random.default_rng(0).standard_normal((8, len(model.priors))))[0]
    figures = np.concatenate([*(part.sum(axis=0) for part in model.yields(nuisances)), model.bounds.ravel()])
    words = [settings.prior, settings.strength, counts.tolist(), *(f"{figure:.5g}" for figure in figures)]
    words += [
        Path(m.__file__).read_text() for m in (published_oracle, published_quadrature, published_target)
    ]
    return hashlib.sha256(repr(words).encode()).hexdigest()[:20]


class Truths:
    """A case's figures by its oracle: each a value and its error, or None if undecided.

    Attributes
    ----------
    far
        The strength above which "ln tail" lies.
    """

    def __init__(self, family, model, counts, settings, folder, effort):
        self._inputs, self._settings = (model, counts, settings.prior == "flat"), settings
        self._name, self._folder, self._effort = fingerprint(model, counts, settings), folder, effort
        self.far, self._kept = None, {}
        self.found, self.far = self._part("quadrature" if family == "small" else "posterior", effort)
        if family == "published":
            self.found = self.found | self._part("factor", effort)[0]

    def closer(self, name):
        """One figure from a larger, independent run of the tempering oracle."""
        return self._part("factor" if name == "ln B" else "posterior", _CLOSER * self._effort)[0][name]

    def _part(self, part, effort):
        key = f"{self._name}-{part}-{effort:g}-{self.far}"
        path = self._folder and self._folder / f"{key}.json"
        if key not in self._kept and path and path.exists():
            self._kept[key] = json.loads(path.read_text())
        if key not in self._kept:
            self._kept[key] = self._compute(part, effort)
            if path:
                self._folder.mkdir(parents=True, exist_ok=True)
                path.write_text(json.dumps(self._kept[key]))
        return self._kept[key]

    def _compute(self, part, effort):
        inputs, settings = self._inputs, self._settings
        rng = np.random.default_rng([*inputs[1].astype(int), len(part), round(1000 * effort)])
        if part == "quadrature":
            return published_quadrature.results(*inputs, settings.strength)
        if part == "posterior":
            return published_oracle.posterior_figures(*inputs, settings.scale, rng, effort, self.far)
        return {"ln B": published_oracle.log_bayes_factor(*inputs, settings.strength, rng, effort)}, None


def measures(model, counts, settings, far, **sampling):
    """By name: a function that gives refprior's result."""
    post = functools.cache(lambda: rp.posterior(model, counts, settings.prior, **sampling))
    return {
        "95% limit": lambda: post().upper_limit(),
        "median": lambda: post().median(),
        "ln tail": lambda: post().logsf(far),
        "ln B": lambda: (
            rp.bayes_factor(model, counts, settings.strength, settings.prior, **sampling).log_value
        ),
        "Z_PP": lambda: z_pp_of(post().marginal.background_tail()),
        "Z_profile": lambda: post().marginal.background_tail().root,
        "BRC": lambda: brc_of(post()),
    }


class OutOfTimeError(rp.ComputationError):
    """A result took more CPU time than the sweep allows."""


@contextlib.contextmanager
def time_limit(seconds):
    def stop(*_):
        raise OutOfTimeError(f"no answer in {seconds:g} CPU seconds")

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds, 1.0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def attempt(measure, seconds):
    """How a measure ended, and its result or its error."""
    try:
        with time_limit(seconds):
            return "answered", measure()
    except OutOfTimeError as error:
        return "out of time", error
    except rp.ComputationError as error:
        return "did not converge", error
    except rp.InputError as error:
        return "refused", error
    except Exception as error:
        return "crashed", error


def _pull(result, truth):
    return (result - truth[0]) / math.hypot(result.error, truth[1])


def compare(family, number, options, tally, outcomes):
    """Add a case's results to the tally, count how each ended, and print them with their CPU times."""
    label = f"{family}:{number}"
    model, counts, settings = case(family, options.seed, number, options.data)
    print(f"{label} ({settings.source}; {settings.prior}): {'; '.join(settings.changes)}", flush=True)
    start = time.process_time()
    truths = Truths(family, model, counts, settings, options.cache, options.effort)
    far = f"; the tail is above {truths.far:g}" if truths.far else ""
    print(f"    the oracle took {time.process_time() - start:.1f} s{far}", flush=True)
    sampling = {"tolerance": options.tolerance, "seed": options.seed + number, "workers": 1}
    ours, ended = measures(model, counts, settings, truths.far, **sampling), {}
    for name, truth in truths.found.items():
        region, start = f"{family}, {name}", time.process_time()
        if options.oracle_only or (name == "ln tail" and not truths.far):
            outcome, result = "not run", None
        elif name == "median" and ended["95% limit"][0] != "answered":
            outcome, result = ended["95% limit"]
        else:
            outcome, result = ended[name] = attempt(ours[name], options.patience)
        shown = f"{result:.5g} ± {result.error:.2g}" if isinstance(result, float) else outcome
        shown += f" in {time.process_time() - start:.1f} s"
        compared = truth and isinstance(result, float)
        # An error estimated from islands is itself uncertain, which alone would give false faults.
        if compared and family == "published" and abs(_pull(result, truth)) > _SUSPECT:
            shown += f"; first pull {_pull(result, truth):+.1f}"
            truth = truths.closer(name) or truth
        with tally.attempt(region, label):
            if isinstance(result, Exception):
                raise result
            if truth and outcome == "answered":
                scale = None if name in published_oracle.QUANTILES else 1.0
                tally.add(region, label, result, truth[0], truth_error=truth[1], scale=scale)
        outcomes.update([outcome, *["oracle undecided"] * (truth is None)])
        expected = "oracle {:.5g} ± {:.2g}".format(*truth) if truth else "oracle undecided"
        pull = f"; pull {_pull(result, truth):+.1f}" if compared else ""
        print(f"    {name}: {shown}; {expected}{pull}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--data", type=Path, help="the folder of public data files; without it, small cases only"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cases", type=int, default=28, help="the number of published cases")
    parser.add_argument("--small", type=int, default=30, help="the number of small cases")
    parser.add_argument("--case", nargs="+", metavar="FAMILY:NUMBER", help="run these cases alone")
    parser.add_argument("--share", default="1/1", metavar="K/N", help="run the K-th of N shares of the cases")
    parser.add_argument("--tolerance", type=float, default=0.005)
    parser.add_argument("--patience", type=float, default=60, help="the CPU seconds allowed for a result")
    parser.add_argument(
        "--effort", type=float, default=1.0, help="multiplies the oracle's number of particles"
    )
    parser.add_argument("--cache", type=Path, help="a folder that keeps the oracle's results between runs")
    parser.add_argument("--oracle-only", action="store_true", help="fill the cache, and don't run refprior")
    options = parser.parse_args()

    sizes = {"published": options.cases if options.data else 0, "small": options.small}
    labels = options.case or [
        f"{family}:{number}" for family, size in sizes.items() for number in range(size)
    ]
    chosen = [label.partition(":")[::2] for label in labels]
    if not all(family in sizes and number.isdigit() for family, number in chosen):
        parser.error("give each --case as published:NUMBER or small:NUMBER")
    if not options.data and any(family == "published" for family, _ in chosen):
        parser.error("a published case needs --data")
    share, _, shares = options.share.partition("/")
    if not (share.isdigit() and shares.isdigit() and 1 <= int(share) <= int(shares)):
        parser.error("give --share as K/N, with K from 1 to N")

    tally, outcomes = Tally(sampled=True), Counter()
    # Each round of the sources is dealt from the next share, so that no share gets all the slow ones.
    for place, (family, number) in enumerate(chosen):
        if (place + place // len(SOURCES)) % int(shares) == int(share) - 1:
            compare(family, int(number), options, tally, outcomes)
    print(f"\nFigures: {', '.join(f'{outcome} {count}' for outcome, count in sorted(outcomes.items()))}.")
    print(f"CPU time: {time.process_time():.0f} s.\n")
    tally.finish()


if __name__ == "__main__":
    main()
