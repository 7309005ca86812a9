"""From draws of the posterior to a `FitSummary`.

Means use control variates, and errors come from batch means. The fit is judged by a posterior-predictive
p-value: Gelman, Meng and Stern, Statistica Sinica 6, 733 (1996).
"""

import math
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from refprior.engines.protocol import DRAW_BATCHES, JointDraws, Sampling
from refprior.engines.select import PriorLike, as_model, as_prior, engine_for, fitting_for
from refprior.errors import InputError
from refprior.inference.fit import batches
from refprior.inference.fit.binning import Choice, hidden_bins
from refprior.inference.fit.maximum import Impact, Settings
from refprior.inference.fit.source import Source
from refprior.inference.fit.summary import FitSummary
from refprior.inference.fit.yields import records_at, summarised, table_of
from refprior.inference.posteriors import Posterior, tested_null
from refprior.models.protocol import Model
from refprior.models.yields import ChannelYields
from refprior.numerics import diagnostics
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate
from refprior.numerics.parallel import generator, serial_blas

# The draws from which a fit sets out, where the parameters of interest can give the likelihood several peaks.
_STARTS_FOR_PEAKS = 24


def fit_summary(
    posterior: Posterior, draws: int = 4000, *, minos: bool = False, lowest_strength: float = -math.inf
) -> FitSummary:
    """The strength, pulls, constraints, correlations, impacts, yields and goodness of fit.

    The events of an unbinned model are put in bins for the yields and the goodness of fit only. A custom
    model adds nothing to those two.

    Parameters
    ----------
    draws
        The least number of joint draws, shared between four chains. More are made if the chains need it.
    minos
        Give every maximum-likelihood value the errors of its profile, as Combine does for impacts. By
        default only the strength has those, and the nuisances have the Hessian's, as in cabinetry.
    lowest_strength
        A bound for the maximum-likelihood fit, in which the strength may otherwise be negative.
    """
    if not lowest_strength < math.inf:
        raise InputError(f"lowest_strength is {lowest_strength}; give a number, such as 0")
    engine, sampling, size = posterior.engine, posterior.sampling, _size(draws)
    joint = engine.joint_posterior(posterior.observed, posterior.marginal, posterior.ppf, size, sampling)
    given, settings = posterior.given, Settings(minos, lowest_strength)
    if engine.model.parameters_of_interest:
        settings = settings._replace(starts=_STARTS_FOR_PEAKS)
    return _summary(Source(engine, given, sampling, fitting_for(engine.model), joint, settings), posterior)


def background_fit(
    model: Model,
    observed: Any,
    prior: PriorLike = "method1",
    draws: int = 4000,
    seed: int = 0,
    *,
    minos: bool = False,
    hide: str | Sequence[str] = (),
) -> FitSummary:
    """The same as `fit_summary`, with no signal. The model need not have one.

    Parameters
    ----------
    prior
        It only decides the prior of free normalisations: flat under ``"flat"``, and otherwise k^−½.
    hide
        Channels to mask whose counts are shown nowhere, as for signal regions that are still blind.
    """
    patterns = [hide] if isinstance(hide, str) else hide
    model = (as_model(model).mask(*patterns) if patterns else as_model(model)).at_standard_values()
    size, sampling = _size(draws), Sampling(seed=seed)
    engine = engine_for(model, "flat" if as_prior(prior).is_flat else "method1")
    tested_null(engine.model)
    fitting = fitting_for(engine.model)
    joint = fitting.null_posterior(engine, engine.model.validate(observed), size, sampling)
    hidden = hidden_bins(engine.model, patterns)
    return _summary(Source(engine, observed, sampling, fitting, joint, Settings(minos), hidden), None)


def _size(draws: int) -> int:
    if not 200 <= draws <= 10_000_000:
        raise InputError(f"draws is {draws}; give a whole number from 200 to 10,000,000")
    return DRAW_BATCHES * math.ceil(draws / DRAW_BATCHES)


def _summary(source: Source, posterior: Posterior | None) -> FitSummary:
    joint, names, with_signal = source.joint, source.fitting.names, posterior is not None
    everything, spread = source.rows(), source.posterior_spread()
    strengths, nuisances = everything[:, :1], everything[:, 1:]
    records = records_at(
        source.engine.model, source.given, spread, Choice(hidden=source.hidden), source.sampling.seed
    )
    for record in () if with_signal else records:
        _require_background(record)
    controls = joint.controls.reshape(nuisances.shape) * (not any(map(_is_walled, records)))
    offsets = nuisances - nuisances.mean(axis=0)
    quiet = nuisances - controls * (offsets * controls).sum(axis=0) / np.maximum(
        (controls**2).sum(axis=0), 1e-300
    )
    means, sds = batches.mean(quiet), batches.width(nuisances)
    centres, widths = source.fitting.prior_moments()

    def in_prior_widths(values: Floats) -> tuple[Estimate | None, ...]:
        return tuple(None if math.isnan(value) else value for value in batches.estimates(values / widths))

    scores = (everything - everything.mean(axis=0))[:, int(not with_signal) :]
    scores /= np.maximum(scores.std(axis=0), 1e-300)
    impacts, shifts = tuple[Estimate, ...](), tuple[Impact, ...]()
    if with_signal:
        products = (strengths - strengths.mean()) * (quiet - means[0]) / np.maximum(sds[0], 1e-300)
        impacts = batches.estimates(batches.mean(products))
        shifts = _up_and_down(strengths, scores[:, 1:], products)
    with serial_blas:
        correlations = scores.T @ scores / len(scores)
    series = joint.series()[int(not with_signal) :]
    model = source.engine.model
    key = model.parameter if model.parameters_of_interest else "strength" + "_" * ("strength" in names)
    keys = [key] * with_signal + list(names)
    channels = summarised(records, spread, with_signal)
    return FitSummary(
        names,
        batches.estimates(means),
        batches.estimates(sds),
        in_prior_widths(means - [centres, 0 * widths]),
        in_prior_widths(sds),
        impacts,
        shifts,
        correlations,
        _p_value(records, spread.points[:, :1], source.sampling.seed),
        dict(zip(keys, series, strict=True)),
        MappingProxyType(_figures(series, joint)),
        posterior,
        table_of(source.engine.model, "posterior", channels, records, spread, with_signal),
        source,
    )


def _require_background(record: ChannelYields) -> None:
    for k in np.flatnonzero((record.counts > 0) & ~record.masked & ~record.background.any(axis=0)).tolist():
        raise InputError(f"{record.labels[k]} has events but no background; give it one, or mask it")


def _is_walled(record: ChannelYields) -> bool:
    """Where a total can turn negative the density ends at a wall, and the controls' means aren't zero."""
    empty = (record.counts == 0) & ~record.masked
    return not record.clipped and bool(empty.any() and (record.background[:, empty] < 0).any())


def _up_and_down(strengths: Floats, scores: Floats, products: Floats) -> tuple[Impact, ...]:
    """From the least-squares parabola of the strength in each nuisance's score z, at z = ±1 against z = 0.

    With u = z² − 1 − γz, where γ is the skewness, the parabola is a + bz + cu, and z and u are uncorrelated.
    The mean of ``products`` is b.
    """
    offsets, squares = strengths - strengths.mean(), scores**2
    skewness = (squares * scores).mean(axis=0)
    bends = squares - 1 - skewness * scores
    curvatures = offsets * bends / np.maximum((bends**2).mean(axis=0), 1e-6)
    up, down = (batches.mean(s * products + (1 - s * skewness) * curvatures) for s in (1, -1))
    return tuple(map(Impact, batches.estimates(up), batches.estimates(down)))


def _p_value(records: Sequence[ChannelYields], strengths: Floats, seed: int) -> Estimate | None:
    from scipy.special import kl_div

    if not records:
        return None
    fitted = np.concatenate([~record.masked for record in records])
    counts = np.concatenate([record.counts for record in records])[fitted]
    totals = np.hstack([r.factors(strengths) * r.signal + r.background for r in records])[:, fitted].clip(0.0)
    toys = generator(seed, 7).poisson(totals)
    worse = kl_div(toys, totals).sum(axis=1) >= kl_div(counts, totals).sum(axis=1)
    ((p_value,), (error,)) = batches.mean(worse[:, None].astype(float))
    return Estimate(p_value, max(error, 1 / len(worse)))


def _figures(series: Sequence[Floats], joint: JointDraws) -> dict[str, float]:
    size = joint.strengths.size
    sizes = {
        f.__name__: round(min(map(f, series), default=size))
        for f in (diagnostics.bulk_ess, diagnostics.tail_ess)
    }
    return {"r_hat": max(map(diagnostics.r_hat, series), default=1.0), **sizes, "draws": size}
