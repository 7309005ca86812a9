"""ROOT's log-likelihood of a model at random points. This runs in a Python that has ROOT, without refprior.

``python roofit_oracle.py OUT.json FILE...`` records every model in workspaces and HS3 files that ROOT opens.
"""

import json
import math
import random
import sys
from pathlib import Path

import ROOT as R

POINTS = 4


def quiet():
    """Silence ROOT, and make its numerical integrals as good as they get."""
    R.RooMsgService.instance().setGlobalKillBelow(R.RooFit.FATAL)
    R.gErrorIgnoreLevel = R.kFatal
    R.RooAbsReal.defaultIntegratorConfig().setEpsAbs(1e-12)
    R.RooAbsReal.defaultIntegratorConfig().setEpsRel(1e-12)


def recorded(workspace, config, data, rng):
    """Points near the stored values, each with the log-likelihood, constraint terms included."""
    pdf = config.GetPdf()
    fixed = {each.GetName() for each in config.GetGlobalObservables() or ()}
    for name in fixed:
        # ROOT would normalise a Gaussian over its global observable's range, which is arbitrary.
        if all(isinstance(client, R.RooGaussian) for client in workspace[name].clients()):
            workspace[name].setRange(-1e9, 1e9)
    variables = R.RooArgSet(pdf.getParameters(data))
    free = [
        v for v in variables if isinstance(v, R.RooRealVar) and not (v.isConstant() or v.GetName() in fixed)
    ]
    starts = [variable.getVal() for variable in free]
    options = [R.RooFit.GlobalObservables(config.GetGlobalObservables())] if fixed else []
    if config.GetExternalConstraints():
        options.append(R.RooFit.ExternalConstraints(config.GetExternalConstraints()))
    nll = pdf.createNLL(data, *options)
    strength = config.GetParametersOfInterest().first().GetName()
    points = []
    for _ in range(25 * POINTS):
        for variable, start in zip(free, starts, strict=True):
            reach = max(0.3 * abs(start), 1.6 * (start == 0))
            low = max(variable.getMin(), start - reach, 0 if variable.GetName() == strength else -math.inf)
            variable.setVal(round(rng.uniform(low, min(variable.getMax(), start + reach)), 6))
        if math.isfinite(value := nll.getVal()):
            points.append({"values": {v.GetName(): v.getVal() for v in free}, "log_likelihood": -value})
        if len(points) == POINTS:
            break
    for variable, start in zip(free, starts, strict=True):
        variable.setVal(start)
    return {"strength": strength, "points": points}


def models_in(path):
    """Each workspace's name, the workspace, and one of its configurations with its data."""
    if path.suffix == ".json":
        workspace = R.RooWorkspace("hs3")
        R.RooJSONFactoryWSTool(workspace).importJSON(str(path))
        found = [(None, workspace)]
    else:
        file = R.TFile.Open(str(path))
        keys = [key.GetName() for key in file.GetListOfKeys() if key.GetClassName() == "RooWorkspace"]
        found = [(name, file.Get(name)) for name in keys]
    for name, workspace in found:
        configs = [each for each in workspace.allGenericObjects() if isinstance(each, R.RooStats.ModelConfig)]
        configs += [workspace.obj("ModelConfig")] if not configs and workspace.obj("ModelConfig") else []
        data = [each for each in workspace.allData() if "asimov" not in each.GetName().lower()]
        if configs and data:
            yield name, workspace, configs[0], data[0]


def main(out, *paths):
    quiet()
    records = {}
    for path in map(Path, paths):
        try:
            for name, workspace, config, data in models_in(path):
                record = recorded(workspace, config, data, random.Random(path.name))
                records[str(path)] = record | {"workspace": name, "data": data.GetName()}
        except Exception as error:
            print(f"ROOT can't use {path.name}: {str(error).strip().splitlines()[-1][:100]}", file=sys.stderr)
    Path(out).write_text(json.dumps(records))


if __name__ == "__main__":
    main(*sys.argv[1:])
