"""Which flat priors the data far outweigh, so that their ranges are fit ranges and not predictions.

The test reads no data. It takes the expected Fisher information without a signal, averaged over the flat
priors, and leaves out the part that a signal or the other nuisances could mimic. So a range that alone
tells the background from a signal, as in a single bin, is never outweighed.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from refprior.models.counting import CountingModel
from refprior.models.custom import CustomModel
from refprior.models.protocol import Model
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import generator

Mask: TypeAlias = NDArray[np.bool_]

FAR = 10.0
"""A flat prior is far outweighed when the data hold this many times the inverse of its variance."""

_PLACES = 8
_CUSTOM_TOYS = 24
# In standard deviations of a prior.
_STEP = 1e-5
# A parameter belongs to the outweighed directions if this share of its prior variance lies in them.
_SHARE = 0.05


class _Measurement(NamedTuple):
    """A model as the test sees it. Each nuisance is measured in standard deviations of its prior.

    Attributes
    ----------
    scores
        Given where each flat prior's nuisance lies, as a fraction of its probability: rows whose
        products sum to the information. They have a column for each nuisance, and then the strength's.
    """

    flat: Mask
    free: Mask
    scores: Callable[[Floats], Floats]


def outweighed(model: Model, ratio: float = FAR, controls_only: bool = False) -> tuple[str, ...]:
    """The nuisances with flat priors on which the data hold over ``ratio`` times the prior's information.

    A combination of several may be outweighed though none is alone, and then each is named.
    With ``controls_only``, the data are a template model's control channels, with no signal in them.
    """
    measurement = _measurement(model, controls_only)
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


def _unmimicked(measurement: _Measurement, place: Floats) -> Floats:
    """The information on the flat priors' nuisances, with the strength and the others profiled."""
    scores = np.nan_to_num(measurement.scores(place), posinf=0, neginf=0).clip(-1e100, 1e100)
    priors = np.eye(scores.shape[1])[:-1][~measurement.flat & ~measurement.free]
    rows, flat = np.vstack([scores, priors]), np.append(measurement.flat, False)
    own, others = rows[:, flat], rows[:, ~flat]
    others = others / np.maximum(np.linalg.norm(others, axis=0), 1e-300)
    rest = own - others @ np.linalg.lstsq(others, own, rcond=1e-7)[0]
    return np.asarray(rest.T @ rest)


def _measurement(model: Any, controls_only: bool) -> _Measurement | None:
    if isinstance(model, CountingModel) or model.null is None or not model.nuisance_names:
        return None
    if isinstance(model, CustomModel):
        return _custom(model)
    if not hasattr(model, "events"):
        return _template(model, controls_only)
    unbinned, template = _unbinned(model.layout), getattr(model, "template", None)
    return unbinned if template is None else _joined(unbinned, _template(template, controls_only))


def _poisson_scores(signal: Floats, backgrounds: Floats) -> Floats:
    """From backgrounds by [draw, cell]: those at a point, and then with each nuisance moved by a step."""
    slopes = (backgrounds[1:] - backgrounds[0]) * (backgrounds[0] > 0) / _STEP
    return np.asarray((np.vstack([slopes, signal]) / np.sqrt(np.maximum(backgrounds[0], 1e-30))).T)


def _stepped(point: Floats, steps: Floats | float) -> Floats:
    return np.asarray(point + _STEP * steps * np.eye(point.size + 1, point.size, -1))


def _stepped_deviates(flat: Mask, place: Floats) -> Floats:
    """The same in standard normal deviates, with the nuisances that aren't flat at their medians."""
    from scipy.special import ndtri

    deviates, steps = np.zeros(flat.size), np.ones(flat.size)
    deviates[flat] = ndtri(place)
    steps[flat] = np.exp(deviates[flat] ** 2 / 2) * math.sqrt(2 * math.pi / 12)
    return _stepped(deviates, steps)


def _template(model: Any, controls_only: bool) -> _Measurement:
    from refprior.models.priors import Uniform

    flat = np.array([isinstance(prior, Uniform) for prior in model.priors], bool)
    free = np.isnan(model.prior_sds)

    def scores(place: Floats) -> Floats:
        point, (low, high) = model.central_nuisances(), model.bounds[flat].T
        point[flat] = low + (high - low) * place
        steps = np.where(free, np.maximum(np.abs(point), 1.0), model.prior_sds)
        steps[model.discrete] = 0.0
        signals, backgrounds = model.yields(_stepped(point, steps))
        rows = _poisson_scores(signals[0] * (not controls_only), backgrounds)
        return np.asarray(rows[model.control_bins] if controls_only else rows)

    return _Measurement(flat, free, scores)


def _unbinned(layout: Any) -> _Measurement:
    flat = np.array([prior.is_flat for prior in layout.priors], bool)

    def scores(place: Floats) -> Floats:
        signals, backgrounds = layout.rough.cell_rates(layout.values_at(_stepped_deviates(flat, place)))
        return _poisson_scores(signals[0], backgrounds)

    return _Measurement(flat, np.zeros_like(flat), scores)


def _joined(first: _Measurement, second: _Measurement) -> _Measurement:
    """Two measurements that share only the strength."""

    def scores(place: Floats) -> Floats:
        from scipy.linalg import block_diag

        split = np.count_nonzero(first.flat)
        upper, lower = first.scores(place[:split]), second.scores(place[split:])
        return np.column_stack([block_diag(upper[:, :-1], lower[:, :-1]), [*upper[:, -1], *lower[:, -1]]])

    return _Measurement(np.append(first.flat, second.flat), np.append(first.free, second.free), scores)


def _custom(model: CustomModel) -> _Measurement:
    """The scores are those of simulated data sets. A prior is flat in the nuisance or in its logarithm."""
    null = model.null
    assert null is not None
    priors, size = model.priors_at(null), len(model.nuisance_names)
    quantiles = priors.quantiles(np.outer(np.linspace(0.01, 0.99, 6), np.ones(size)))
    with np.errstate(all="ignore"):
        gaps = np.diff([quantiles, np.log(quantiles)], axis=1)
        flat = np.isclose(gaps, gaps[:, :1], rtol=1e-6, atol=0).all(axis=1).any(axis=0)

    def scores(place: Floats) -> Floats:
        from scipy.special import ndtr

        points, rng = priors.quantiles(ndtr(_stepped_deviates(flat, place))), generator(0)
        toys = [model.simulate(null, points[0], rng) for _ in range(_CUSTOM_TOYS + 4 * size)]
        logs = np.array([[model.log_likelihood(toy, null, point) for point in points] for toy in toys])

        def rises(step: float) -> Floats:
            return np.asarray(
                [model.log_likelihood(toy, null + step, points[0]) for toy in toys] - logs[:, 0]
            )

        # The strength has no known unit, so its step grows from a tiny one until the likelihood responds.
        low, high = model.support
        room = high - null if null < high else low - null
        step = math.copysign(max(1e-12 * abs(null), 1e-60), room)
        while not np.abs(rise := rises(step)).max() > 1e-5 and 100 * abs(step) < min(abs(room), 1e60):
            step *= 100 if rise.any() else min(1e6, abs(room / step) / 2)
        return np.column_stack([(logs[:, 1:] - logs[:, :1]) / _STEP, rise]) / math.sqrt(len(toys))

    return _Measurement(flat, np.zeros_like(flat), scores)
