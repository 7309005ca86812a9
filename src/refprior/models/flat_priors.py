"""Which flat priors the data far outweigh, so that their ranges are fit ranges and not predictions.

The test reads no data. It takes the expected Fisher information without a signal, averaged over the flat
priors, and leaves out the part that a signal or the other nuisances could mimic. So a range that alone
tells the background from a signal, as in a single bin, is never outweighed.
"""

from typing import Any, cast

import numpy as np

from refprior.models.protocol import Model
from refprior.models.scores import Scores
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import generator

FAR = 10.0
"""A flat prior is far outweighed when the data hold this many times the inverse of its variance."""

_PLACES = 8
# A parameter belongs to the outweighed directions if this share of its prior variance lies in them.
_SHARE = 0.05


def outweighed(model: Model, ratio: float = FAR, controls_only: bool = False) -> tuple[str, ...]:
    """The nuisances with flat priors on which the data hold over ``ratio`` times the prior's information.

    A combination of several may be outweighed though none is alone, and then each is named.
    With ``controls_only``, the data are a template model's control channels, with no signal in them.
    """
    if model.alternatives:
        each = ((label, outweighed(own, ratio, controls_only)) for label, own in model.alternatives.items())
        whole = cast(Any, model).name_in_whole
        return tuple(dict.fromkeys(whole(label, name) for label, names in each for name in names))
    measurement = model.scores(controls_only) if model.null is not None and model.nuisance_names else None
    if measurement is None or not (flat := measurement.flat).any():
        return ()
    # A Latin hypercube over the flat priors.
    fractions = np.tile((np.arange(_PLACES) + 0.5) / _PLACES, (int(flat.sum()), 1))
    with np.errstate(all="ignore"):
        places = generator(0).permuted(fractions, axis=1).T
        information = np.mean([_unmimicked(measurement, place) for place in places], axis=0)
    values, vectors = np.linalg.eigh(information)
    shares = (vectors[:, values > ratio] ** 2).sum(axis=1)
    chosen = (shares > _SHARE * shares.max()) | (np.diag(information) > ratio)
    return tuple(model.nuisance_names[k] for k in np.flatnonzero(flat)[chosen])


def unmeasured_ranges(model: Model) -> list[str]:
    """The outweighed nuisances for which the control channels say less than the range does."""
    wide = outweighed(model)
    return sorted(set(wide) - set(outweighed(model, 1.0, controls_only=True))) if wide else []


def _unmimicked(measurement: Scores, place: Floats) -> Floats:
    """The information on the flat priors' nuisances, with the strength and the others profiled."""
    scores = np.nan_to_num(measurement.at(place), posinf=0, neginf=0).clip(-1e100, 1e100)
    priors = np.eye(scores.shape[1])[:-1][~measurement.flat & ~measurement.free]
    rows, flat = np.vstack([scores, priors]), np.append(measurement.flat, False)
    own, others = rows[:, flat], rows[:, ~flat]
    others = others / np.maximum(np.linalg.norm(others, axis=0), 1e-300)
    rest = own - others @ np.linalg.lstsq(others, own, rcond=1e-7)[0]
    return np.asarray(rest.T @ rest)
