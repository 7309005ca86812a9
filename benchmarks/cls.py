"""Time workspaces and asymptotic CLs: python benchmarks/cls.py --data DIR [--peer-python PYTHON]

With ``--backend`` this script is the peer: it times pyhf's ``hypotest``, warm, on a model already built.
"""

import harness  # isort: skip

import json
import sys
from pathlib import Path

SBOTTOM = "atlas_sbottom_regionA/BkgOnly.json", "atlas_sbottom_regionA/patch.sbottom_1300_205_60.json"
COMPRESSED = "atlas_compressed_2L/EWKinos_bkgonly_SR2lOnly.json", "atlas_compressed_2L/patch_2018-16.json"


def time_pyhf(backend, workspace, patch):
    import pyhf

    pyhf.set_backend(backend, precision="64b")
    document = pyhf.Workspace(json.loads(Path(workspace).read_text()))
    model = document.model(patches=[json.loads(Path(patch).read_text())], clip_sample_data=0.0)
    data, results = document.data(model), []
    seconds = harness.seconds(
        lambda: results.append(pyhf.infer.hypotest(1.0, data, model, return_expected_set=True)), 3
    )
    print(json.dumps({"seconds": seconds, "cls": float(results[0][0])}))


def gradient_seconds(model, counts):
    import numpy as np

    from refprior.engines.sampled.target import Target

    # An orbit through the prior's bulk, as the sampler would follow.
    axes = np.random.default_rng(0).normal(size=(2, len(model.priors))) * np.where(
        np.isnan(model.prior_sds), 0.1, 1
    )
    angles = 0.3 * np.arange(2000)
    points = np.column_stack([np.cos(angles), np.sin(angles)]) @ axes
    target, gradients = Target(model, False, counts, 1.0), 0 * points
    points += model.start()
    return harness.seconds(lambda: target.evaluate(points, gradients)) / len(points)


def time_workspace(options, name, files, backends):
    import numpy as np

    import refprior as rp
    from refprior.engines.profile.asimov import template_loss
    from refprior.engines.profile.cls import AsymptoticCLs

    workspace, patch = (options.data / "pyhf" / file for file in files)
    model, counts = rp.load(workspace, patch=patch)
    harness.row(f"Read and compile, {name}", harness.seconds(lambda: rp.load(workspace, patch=patch)), "")
    harness.row(f"Density and gradient, {name}", gradient_seconds(model, counts), "")

    peers = [
        harness.peer(options.peer_python, Path(__file__), "--backend", b, workspace, patch) for b in backends
    ]
    fastest = min(filter(None, peers), key=lambda peer: peer["seconds"], default=None)
    ours = AsymptoticCLs(model, counts).at(1.0).observed
    if fastest and abs(fastest["cls"] / ours - 1) > 1e-3:
        print(f"On {name}, pyhf finds CLs {fastest['cls']:.6g} and refprior {ours:.6g}.", file=sys.stderr)
    seconds = harness.seconds(lambda: AsymptoticCLs(model, counts).at(1.0))
    harness.row(
        f"CLs with bands, {name}, against pyhf's fastest backend",
        seconds,
        "10×",
        fastest and fastest["seconds"],
    )
    harness.row(
        f"Six CLs limits, {name}", harness.seconds(lambda: AsymptoticCLs(model, counts).limits(), 3), ""
    )
    strengths = np.geomspace(1e-3, 100, 200)
    seconds = harness.seconds(lambda: template_loss(model, counts).divergences(strengths, strengths), 1)
    harness.row(f"Profile loss, 200 by 200 strengths, {name}", seconds, "")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--backend"]:
        time_pyhf(*sys.argv[2:])
    else:
        options = harness.parser(__doc__).parse_args()
        time_workspace(options, "sbottom A", SBOTTOM, ("numpy", "jax"))
        # Without gradients, NumPy's backend takes minutes here.
        time_workspace(options, "compressed 2L", COMPRESSED, ("jax",))
