"""Asimov data and seeded toys, which stand in for the real data in a blind analysis."""

import math
import zlib
from collections.abc import Mapping
from numbers import Real
from typing import Any, cast

import numpy as np

from refprior.engines.free_parameters import in_brief
from refprior.engines.select import as_model
from refprior.errors import InputError
from refprior.models.flat_priors import outweighed
from refprior.models.names import matching
from refprior.models.protocol import Model
from refprior.models.wording import NotReal
from refprior.numerics.arrays import Floats
from refprior.numerics.parallel import generator

_MOST_TRIES = 1000


def asimov(
    model: Model, strength: float = 0.0, nuisances: Mapping[str, float] | None = None, *, observed: Any = None
) -> tuple[Model, Any]:
    """Data that equal their expectation, with the model that reads them and says that they are not real.

    Constrained nuisances have their central values. Free ones have their nominal values too, unless
    ``observed`` is given and the model has control channels or a blind window: they are then fitted to those
    channels or sidebands, without a signal. No other real data are read.

    Parameters
    ----------
    nuisances
        Other values, by name or with wildcards. The priors stay where they are.

    Returns
    -------
    model, observed
        The model keeps its masks, and the data cover the masked bins. A blind window is opened.

    Examples
    --------
    >>> import refprior as rp
    >>> model = rp.CountingModel(signal=2.5, background=rp.Gamma(3, 0.5))
    >>> rp.asimov(model, strength=1)[1]
    array([5.5])

    References
    ----------
    Cowan, Cranmer, Gross and Vitells, Eur. Phys. J. C 71, 1554 (2011), section 3.2.
    """
    model = as_model(model)
    whole, values, _, settings = _truth(model, strength, nuisances or {}, observed)
    note = f"The data are not real: they are Asimov data for {_in_words(model, strength)}. {settings}".strip()
    return _pair(model, whole.expected_data(strength, values), note)


def toy(
    model: Model,
    strength: float = 0.0,
    nuisances: Mapping[str, float] | None = None,
    *,
    observed: Any = None,
    seed: int = 0,
) -> tuple[Model, Any]:
    """One simulated data set with an injected signal, as `asimov` returns its own.

    The constrained nuisances that aren't given are drawn from their priors. Each has a random stream of its
    own, so models with the same background get the same background-only toy.
    """
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed is {seed!r}; give a whole number that is not negative")
    model = as_model(model)
    whole, values, held, settings = _truth(model, strength, nuisances or {}, observed)
    data = whole.simulate(strength, _drawn(whole, strength, values, held, int(seed)), generator(seed, 11))
    note = f"The data are not real: they are a toy for {_in_words(model, strength)}, with the seed {seed}."
    return _pair(model, data, f"{note} {settings}".strip())


def _in_words(model: Model, strength: float) -> str:
    return f"{model.parameter} = {strength:g}" if model.parameter else f"the strength {strength:g}"


def _pair(model: Model, data: Any, note: str) -> tuple[Model, Any]:
    reader = model.unblinded().without_tallies().with_notes(NotReal(note))
    return reader, reader.whole_data(data)


def _truth(
    model: Model, strength: float, given: Mapping[str, float], observed: Any
) -> tuple[Model, Floats, list[str], str]:
    """The model of all the data, its nuisances, the names of those that no toy draws, and those in words."""
    low, high = model.support
    if not isinstance(strength, Real) or not (low <= strength <= high and math.isfinite(strength)):
        name = model.parameter or "the strength"
        raise InputError(f"{name} is {strength!r}; give a finite number from {low:g} to {high:g}")
    whole = model.unmasked().unblinded()
    if strength and not whole.has_signal:
        raise InputError(
            f"the model has no signal, so data for the strength {strength:g} would hold none; "
            "use the strength 0, or add a signal, as with --patch"
        )
    standard = _standard_values(model)
    chosen = {name: x for name, x in standard.items() if name != model.parameter} | _chosen(whole, given)
    priors = whole.named_priors() or getattr(whole, "free", {})
    free = [name for name, prior in priors.items() if not prior.is_proper] + list(outweighed(whole))
    free = [name for name in free if name not in chosen]
    values = dict(zip(whole.nuisance_names, whole.central_nuisances(), strict=True)) | chosen
    fitted: dict[str, float] = {}
    sentences = [f"Set: {in_brief([f'{name} = {value:g}' for name, value in chosen.items()])}."] * bool(
        chosen
    )
    if free and observed is not None and (model.has_control_channels or model.is_blinded):
        from refprior.engines.control_fits import fitted_to_controls

        plain = cast(Any, model).whole.freeze(standard) if standard else model
        fitted = fitted_to_controls(
            plain, observed, free, {n: x for n, x in values.items() if n not in standard}
        )
        source = " and ".join(
            ["control channels"] * model.has_control_channels + ["sidebands"] * model.is_blinded
        )
        shown = [f"{name} = {value:.4g}" for name, value in fitted.items()]
        sentences += [f"Fitted to the {source} without a signal: {in_brief(shown)}."] * bool(fitted)
    if nominal := [name for name in free if name not in fitted]:
        sentences.append(f"Free parameters at their nominal values: {in_brief(nominal)}.")
    values |= fitted
    row = np.array([values[name] for name in whole.nuisance_names], float)
    if (binned := whole.as_bins()) and (
        bad := np.flatnonzero(~(binned.expected_counts(strength, row) >= 0))
    ).size:
        raise InputError(f"{binned.bin_name(bad[0])}: the expected count is negative at these values")
    return whole, row, [*chosen, *free], " ".join(sentences)


def _standard_values(model: Any) -> dict[str, float]:
    """The parameters of interest of an `InterestModel`, at their nulls."""
    names = model.parameters_of_interest
    return dict(zip(names, model.standard_values.tolist(), strict=True)) if names else {}


def _chosen(model: Model, given: Mapping[str, float]) -> dict[str, float]:
    priors, chosen = model.named_priors() or {}, dict[str, float]()
    for pattern, value in given.items():
        for name in matching(pattern, model.nuisance_names, "nuisance"):
            low, high = priors[name].support() if name in priors else (-math.inf, math.inf)
            if not isinstance(value, Real) or not (low <= value <= high and math.isfinite(value)):
                raise InputError(
                    f"{name!r} is set to {value!r}; give a finite number from {low:g} to {high:g}"
                )
            chosen[name] = float(value)
    return chosen


def _drawn(model: Any, strength: float, centre: Floats, held: list[str], seed: int) -> Floats:
    """The nuisances from their priors, given that no expected count is negative."""
    varied, priors, values = ~np.isin(model.nuisance_names, held), model.named_priors(), centre.copy()
    if priors is None:
        known = dict(zip(np.array(model.nuisance_names)[~varied].tolist(), centre[~varied], strict=True))
        values[varied] = model.with_priors(known).draw_nuisances(strength, generator(seed, 12))
        return values
    for attempt in range(_MOST_TRIES):
        for k, (name, prior) in enumerate(priors.items()):
            if varied[k]:
                values[k] = prior.draw(1, generator(seed, 12, attempt, zlib.crc32(name.encode())))[0]
        if _has_density(model, strength, values):
            return values
    raise InputError("almost every draw from the priors makes an expected count negative; narrow them")


def _has_density(model: Any, strength: float, values: Floats) -> bool:
    if binned := model.as_bins():
        return bool((binned.expected_counts(strength, values) >= 0).all())
    if model.parameters_of_interest:
        model, strength, values = model.whole, 0.0, model.rows(strength, values)
    signal, background = model.cell_rates(values[None])
    return not np.isnan(strength * signal + background).any()
