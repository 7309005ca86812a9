"""Time to a 1% flat-prior limit on published likelihoods, beside NumPyro's NUTS, on one core."""

import harness  # isort: skip

import itertools
import json
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

import refprior as rp
from refprior.io.histfactory.reader import read_histfactory
from refprior.models.priors import GammaPrior, Normal
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import BinScale, Channel, LogNormal, Morph, Sample, Spec

# The workspace and its patch, and the target.
WORKSPACES = {
    "sbottom": ("atlas_sbottom_regionA/BkgOnly.json", "patch.sbottom_1300_205_60.json", "300×"),
    "3L": ("atlas_3L_eRJR/BkgOnly.json", "patchset.json", "300×, 0.5 s"),
    "2L": ("atlas_compressed_2L/EWKinos_bkgonly_SR2lOnly.json", "patch_2018-16.json", "300×, 1 s"),
    "ttbar": ("ttbar/ttbar_ljets_xsec_inclusive_pruned.json", None, "2 s"),
}
ROWS = (*WORKSPACES, "process", "htt", "generated")


def time_to_one_percent(model, observed, prior, seeds=5):
    """The median CPU time of whole runs at a tolerance of 1%. Beating that tolerance earns no credit."""
    seed = itertools.count()
    return harness.seconds(
        lambda: rp.posterior(
            model, observed, prior, tolerance=0.01, seed=next(seed), workers=1
        ).upper_limit(),
        seeds,
    )


def plain_patch(path, folder):
    """The file itself, or the first patch of a patchset in a file of its own."""
    content = json.loads(path.read_text())
    if isinstance(content, list):
        return path
    single = Path(folder) / "patch.json"
    single.write_text(json.dumps(content["patches"][0]["patch"]))
    return single


def nuts(options, *files):
    """The peer's result, with its warm time scaled to an error of 1%."""
    script = options.baselines and options.baselines / "nuts.py"
    lengths = [f"--{name}={value}" for name in ("warmup", "draws") if (value := getattr(options, name))]
    result = harness.peer(options.peer_python, script, *files, *lengths)
    if result:
        error = result["upper_limit_error"] / result["upper_limit"]
        result["to_one_percent"] = result["seconds"] * (error / 0.01) ** 2
    return result or {}


def generated(channels=50, bins=20, shared=1000, seed=0):
    """A model of 1,000 bins and 2,000 nuisances: one for each bin, and the rest shared between samples."""
    rng = np.random.default_rng(seed)
    parameters = {f"shared{k}": Normal(0, 1, -5, 5) for k in range(shared)}
    names = itertools.cycle(rng.permutation(list(parameters)).tolist())

    def sample(name, yields, *more, signal=False):
        sizes = rng.uniform(1.01, 1.1, (15, 2))
        modifiers = [LogNormal(next(names), up, 1 / down, "histfactory") for up, down in sizes]
        for tilt in rng.normal(0, 0.04, (5, 1)) * np.linspace(-1, 1, bins):
            modifiers.append(Morph(next(names), yields * (1 + tilt), yields * (1 - 0.8 * tilt)))
        return Sample(name, yields, [*modifiers, *more], signal)

    built, places = [], np.linspace(0, 1, bins)
    for channel in range(channels):
        own = [f"stat{channel}[{k}]" for k in range(bins)]
        parameters |= dict.fromkeys(own, GammaPrior(401, 400))
        samples = [
            sample("signal", np.exp(-0.5 * ((places - rng.uniform(0.3, 0.9)) / 0.1) ** 2), signal=True)
        ]
        for k in range(4):
            falling = 10 ** rng.uniform(1, 2.7) * np.exp(-rng.uniform(1, 5) * places)
            samples.append(sample(f"background{k}", falling, BinScale(own)))
        built.append(Channel(f"channel{channel}", samples))
    model = TemplateModel(Spec(built, parameters))
    return model, model.simulate(0.0, model.draw_nuisances(0.0, rng), rng)


def workspace_rows(options, name, folder):
    """The rows for one workspace; for sbottom, also those of whole processes."""
    path, patch, target = WORKSPACES[name]
    path = options.data / "pyhf" / path
    patch = patch and plain_patch(path.with_name(patch), folder)
    peer = nuts(options, *filter(None, (path, patch))) if name in options.peers else {}
    if name in options.rows:
        model, observed = read_histfactory(path, patch)
        harness.row(
            f"{name}, flat", time_to_one_percent(model, observed, "flat"), target, peer.get("to_one_percent")
        )
        harness.row(f"{name}, Method 1", time_to_one_percent(model, observed, "method1"), "")
    if name == "sbottom" and "process" in options.rows:
        for command, goal, theirs in (("limit", "15×", peer.get("first_seconds")), ("search", "10 s", None)):
            ours = harness.process_seconds(*harness.COMMAND, command, path, "--patch", patch, repeats=3)
            harness.row(f"sbottom, the whole `refprior {command}` process", ours, goal, theirs)


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument(
        "--peers", nargs="*", choices=WORKSPACES, default=["sbottom", "3L", "2L"], help="where to run NUTS"
    )
    parser.add_argument("--warmup", type=int, help="NUTS's warm-up iterations, in place of its default")
    parser.add_argument("--draws", type=int, help="NUTS's draws, in place of its default")
    parser.add_argument("--htt", type=Path, help="another folder of the Htt cards")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in WORKSPACES:
            if name in options.rows or (name == "sbottom" and "process" in options.rows):
                workspace_rows(options, name, folder)
    if "htt" in options.rows:
        cards = sorted((options.htt or options.data / "combine/benchmarks/htt/125").glob("*.txt"))
        model, observed = rp.load(*cards, mass=125)
        title = f"{len(cards)} Htt cards, {len(model.priors)} nuisances, Method 1"
        harness.row(title, time_to_one_percent(model, observed, "method1", 3), "10 s")
    if "generated" in options.rows:
        rp.posterior(*generated(2, 5, 20), tolerance=0.05)
        start = time.process_time()
        model, observed = generated()
        rp.posterior(model, observed, tolerance=0.01, workers=1).upper_limit()
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        title = f"{len(model.priors)} nuisances, {model.bins} bins, Method 1 ({memory:.2f} GB)"
        harness.row(title, time.process_time() - start, "120 s, 2 GB")


if __name__ == "__main__":
    main()
