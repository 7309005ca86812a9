"""How far a model's log-likelihood is from ROOT's, at recorded points."""

import re

import numpy as np


def spread(model, observed, record):
    """The range over the points of ours less ROOT's, which is 0 if the two differ by a constant."""
    observed = model.validate(observed)
    differences = []
    for point in record["points"]:
        values = point["values"]
        # The parameters that stand for a signal's share of a pooled error are not the file's.
        nuisances = np.array(
            [
                0.0 if re.search(r"_bin\d+_signal\d+$", n) else values[_as_in(values, n)]
                for n in model.nuisance_names
            ]
        )
        priors = zip((model.named_priors() or model.priors).values(), nuisances, strict=True)
        constraints = sum(prior.logpdf(value) for prior, value in priors if not prior.is_flat)
        ours = model.log_likelihood(observed, values[record["strength"]], nuisances) + constraints
        differences.append(ours - point["log_likelihood"])
    return float(np.ptp(differences))


def _as_in(values, name):
    """HistFactory's reader numbers a modifier's parameters in brackets, and leaves out ROOT's prefixes."""
    plain, short = (re.sub(r"\[(\d+)\]$", form, name) for form in (r"_bin_\1", r"_\1"))
    return next(each for each in (name, plain, f"gamma_{plain}", f"alpha_{name}", short) if each in values)
