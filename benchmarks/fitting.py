"""Fits against cabinetry, in value and in time: python benchmarks/fitting.py --data DIR --peer-python PYTHON

The peer needs cabinetry and JAX. With ``--peer`` this script is that peer. Its ranking is slow, so it ranks
only the nuisances of largest impact; ``--ranked`` says how many. Values are compared with the exact Hessian,
at a tolerance 10 times below Minuit's default. Times are compared at the default.
"""

import harness  # isort: skip

import itertools
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

WORKSPACES = {
    "3L": ("atlas_3L_eRJR/BkgOnly.json", "atlas_3L_eRJR/patchset.json"),
    "ttbar": ("ttbar/ttbar_ljets_xsec_inclusive_pruned.json", None),
    "compressed 2L": (
        "atlas_compressed_2L/EWKinos_bkgonly_SR2lOnly.json",
        "atlas_compressed_2L/patch_2018-16.json",
    ),
}


def with_exact_hessian(model, data, fit):
    """Minuit's Hessian comes from differences, and can be off by 10%. JAX differentiates pyhf's model."""
    import jax

    moving = np.flatnonzero(fit.uncertainty)
    hessian = jax.jit(jax.hessian(lambda point: -model.logpdf(point, jax.numpy.array(data))[0]))(fit.bestfit)
    covariance, correlations = np.linalg.inv(np.array(hessian)[np.ix_(moving, moving)]), 0 * fit.corr_mat
    errors = np.zeros(len(fit.bestfit))
    errors[moving] = np.sqrt(covariance.diagonal())
    correlations[np.ix_(moving, moving)] = covariance / np.outer(errors[moving], errors[moving])
    return fit._replace(uncertainty=errors, corr_mat=correlations)


def cabinetry_fit(request):
    from contextlib import suppress
    from unittest import mock

    import cabinetry
    import jsonpatch
    import pyhf

    request = json.loads(Path(request).read_text())
    pyhf.set_backend("jax", precision="64b")
    spec = json.loads(Path(request["workspace"]).read_text())
    if request["patch"]:
        spec = jsonpatch.apply_patch(spec, json.loads(Path(request["patch"]).read_text()))
    model, data = cabinetry.model_utils.model_and_data(spec)
    config, names = model.config, model.config.par_names
    bounds = config.suggested_bounds()
    bounds[config.poi_index] = request["range"]
    options = {"par_bounds": bounds, "tolerance": request["tolerance"], "strategy": 1}
    start = time.process_time()
    fit = cabinetry.fit.fit(model, data, **options)
    found = {"fit": time.process_time() - start, "parameters": len(names), "poi": config.poi_name}
    found["minuit"] = dict(zip(names, fit.uncertainty, strict=True))
    if request["tolerance"]:
        fit = with_exact_hessian(model, data, fit)
    found |= {"ranking": 0.0, "impacts": {}}
    before = cabinetry.model_utils.prefit_uncertainties(model)
    for name, strategy in itertools.product(request["ranked"], (1, 2)):
        if name in found["impacts"]:
            continue
        # The ranking skips every parameter that has no uncertainty. Minuit gives up on some of its fits.
        only, start = np.equal(names, name), time.process_time()
        with (
            mock.patch.object(cabinetry.model_utils, "prefit_uncertainties", return_value=before * only),
            suppress(pyhf.exceptions.FailedMinimization),
        ):
            one = fit._replace(uncertainty=fit.uncertainty * only)
            ranking = cabinetry.fit.ranking(model, data, fit_results=one, **options | {"strategy": strategy})
            sides = ranking.postfit_up, ranking.postfit_down, ranking.prefit_up, ranking.prefit_down
            found["impacts"][name] = [side[ranking.labels.index(name)] for side in sides]
            found["ranking"] += time.process_time() - start
    found["values"] = dict(zip(names, np.transpose([fit.bestfit, fit.uncertainty]).tolist(), strict=True))
    for stage, results in (("prefit", None), ("likelihood", fit)) if request["tolerance"] else ():
        prediction = cabinetry.model_utils.prediction(model, fit_results=results)
        pairs = zip(config.channels, prediction.model_yields, prediction.total_stdev_model_bins, strict=True)
        found[stage] = {
            channel: dict(
                zip(
                    [*config.samples, "total"],
                    zip([*own, np.sum(own, 0).tolist()], sds, strict=True),
                    strict=True,
                )
            )
            for channel, own, sds in pairs
        }
    print(json.dumps(found, default=lambda array: array.tolist()))


def ask(options, files, fit, ranked, tolerance):
    value, above, below = fit.likelihood.strength
    request = {
        "workspace": str(files[0]),
        "patch": files[1] and str(files[1]),
        "range": [min(value - 5 * below, 0.0), max(value + 10 * above, 2.0)],
        "ranked": [fit.names[k] for k in ranked],
        "tolerance": tolerance,
    }
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "request.json")).write_text(json.dumps(request))
        return harness.peer(options.peer_python, Path(__file__), "--peer", path)


def compare(name, fit, ranked, theirs):
    """The largest differences, each in units of the uncertainty that goes with it."""
    best, widths = fit.likelihood, fit.likelihood.minimum.widths
    ours = np.column_stack([best.minimum.point, widths])
    values = np.array([theirs["values"][key] for key in (theirs["poi"], *fit.names)])
    worst = dict(zip(("values", "errors"), np.abs(ours - values).T / widths, strict=True))
    minuit = np.array([theirs["minuit"][key] for key in (theirs["poi"], *fit.names)])
    worst["errors, against Minuit's Hessian"] = np.abs(minuit / widths - 1)
    if failed := [fit.names[k] for k in ranked if fit.names[k] not in theirs["impacts"]]:
        print(f"{name}: Minuit failed in cabinetry's ranking of {', '.join(failed)}")
    ranked = [k for k in ranked if fit.names[k] not in failed]
    impacts = [[*best.impacts[k], *(best.prefit_impacts[k] or (0, 0))] for k in ranked]
    worst["impacts"] = (
        np.abs(np.subtract(impacts, [theirs["impacts"][fit.names[k]] for k in ranked])) / widths[0]
    )
    for stage in ("prefit", "likelihood"):
        misses = [
            np.abs(np.subtract([own.values, own.sds], theirs[stage][channel.name][own.name]))
            / channel.total.sds
            for channel in fit.sample_yields(stage).channels
            for own in (*channel.samples, channel.total)
        ]
        worst[f"{stage} yields"], worst[f"{stage} uncertainties"] = np.hstack(misses)
    print(
        f"{name}: strength {ours[0, 0]:.4f} ± {widths[0]:.4f}; "
        f"cabinetry {values[0, 0]:.4f} ± {values[0, 1]:.4f}"
    )
    for key, misses in worst.items():
        print(f"  {key}: {misses.size} compared, median {np.median(misses):.1e}, largest {misses.max():.1e}")


def run(options, name, folder):
    import refprior as rp

    files = [file and options.data / "pyhf" / file for file in WORKSPACES[name]]
    if files[1] and "patches" in (patchset := json.loads(files[1].read_text())):
        files[1] = Path(folder, "patch.json")
        files[1].write_text(json.dumps(patchset["patches"][0]["patch"]))
    fit = rp.fit_summary(rp.posterior(*rp.load(files[0], patch=files[1])))
    ranked = fit.ranking("likelihood")[: options.ranked]
    if options.check != "time":
        compare(name, fit, ranked, ask(options, files, fit, ranked, 0.01))
    if options.check != "values":
        patch = ("--patch", files[1]) if files[1] else ()
        ours = harness.process_seconds(*harness.COMMAND, "fit", files[0], *patch, repeats=3)
        theirs = ask(options, files, fit, ranked, None)
        harness.row(f"`refprior fit`, {name}", ours, "5 s on compressed 2L")
        if theirs and (done := len(theirs["impacts"])):
            work = f"The same, against cabinetry's fit and its ranking of {done} of {len(fit.names)}"
            harness.row(work, ours, "10×", theirs["fit"] + theirs["ranking"])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        cabinetry_fit(sys.argv[2])
    else:
        parser = harness.parser(__doc__)
        parser.add_argument("--workspace", action="append", choices=list(WORKSPACES))
        parser.add_argument("--check", choices=["values", "time"], help="by default both")
        parser.add_argument("--ranked", type=int, default=6)
        options = parser.parse_args()
        for name in options.workspace or WORKSPACES:
            with tempfile.TemporaryDirectory() as folder:
                run(options, name, folder)
