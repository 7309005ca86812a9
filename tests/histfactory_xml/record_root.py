"""Record the likelihood of ROOT's own workspaces at random points, for test_xml.py.

Write the model with ``files.write_all(FOLDER)``, then run this in that folder, where ROOT is installed:

    hist2workspace config/top.xml
    python record_root.py out_combined_*_model.root > root_likelihoods.json

The table beside this file is from ROOT 6.40.
"""

import json
import random
import sys

import ROOT


def record(path):
    file = ROOT.TFile(path)
    workspace = file["combined"]
    config = workspace["ModelConfig"]
    nll = config.GetPdf().createNLL(workspace["obsData"], Constrain=config.GetNuisanceParameters())
    free = sorted((v for v in nll.getVariables() if not v.isConstant()), key=lambda v: v.GetName())
    starts, rng, points = [v.getVal() for v in free], random.Random(1), []
    for spread in (0.1, 0.5, 1.0, 2.0):
        for variable, start in zip(free, starts, strict=True):
            value = start * rng.uniform(0.8, 1.2) if start else rng.uniform(-spread, spread)
            variable.setVal(round(min(max(value, variable.getMin() + 0.01), variable.getMax() - 0.01), 2))
        points.append({"values": [variable.getVal() for variable in free], "nll": nll.getVal()})
    return {"names": [variable.GetName() for variable in free], "points": points}


if __name__ == "__main__":
    ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.FATAL)
    print(json.dumps({path.split("_")[-2]: record(path) for path in sys.argv[1:]}))
