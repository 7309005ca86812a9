"""Counting models whose bins share uncertainties: named systematics, and ensembles of predictions."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from refprior.errors import InputError
from refprior.models.combination import as_spec
from refprior.models.counting import CountingModel
from refprior.models.gamma import place
from refprior.models.priors import Choice, Normal
from refprior.models.template.model import TemplateModel
from refprior.models.template.spec import Channel, Ensemble, LogNormal, Morph, Sample, Shift, Spec
from refprior.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class Systematic:
    """One source of error that moves all the yields it affects together.

    A yield with the relative error ``e`` is multiplied by ``(1 + e)**t``, where ``t`` is the same
    standard normal for all of them. A negative error moves a yield the other way.

    Parameters
    ----------
    name
        Models that are combined share the systematics that have the same name.
    signal
        The relative error: one number, or one for each bin.
    background
        The same, for all components; or a dictionary of such errors by component.
    """

    name: str
    signal: ArrayLike = 0.0
    background: ArrayLike | Mapping[str, ArrayLike] = 0.0


def with_systematics(
    model: CountingModel | TemplateModel, systematics: Sequence[Systematic]
) -> TemplateModel:
    """The model with shared errors on top of its own.

    Examples
    --------
    >>> with_systematics(model, [Systematic("luminosity", signal=0.017, background=0.017)])
    """
    if not isinstance(model, CountingModel | TemplateModel):
        raise InputError(f"systematics can't be added to a {type(model).__name__}; give a binned model")
    spec = model.whole_spec if isinstance(model, TemplateModel) else as_spec(model)
    for systematic in systematics:
        if not isinstance(systematic, Systematic):
            raise InputError(
                f"{systematic!r:.60} is not a Systematic; give Systematic(name, signal, background)"
            )
        spec = _with_systematic(spec, systematic, model.unmasked().bins)
    return TemplateModel(spec)


def ensemble_model(
    signal: ArrayLike, background: ArrayLike, names: Sequence[str] | None = None
) -> TemplateModel:
    """A model whose evidence-based prior is a set of equally likely predictions.

    Parameters
    ----------
    signal, background
        Yields by [prediction, bin]; the signal's are for unit strength. Row k of both is one joint
        prediction. For a single bin they may be flat lists. A number, or a single row, is known exactly.
    names
        The bins' names.
    """
    given = {"signal": finite_array(signal, "signal"), "background": finite_array(background, "background")}
    if any(values.ndim == 1 for values in given.values()) and any(
        values.ndim == 2 for values in given.values()
    ):
        given = {name: np.atleast_2d(values) for name, values in given.items()}
    tables = {name: values.reshape(-1, 1) if values.ndim < 2 else values for name, values in given.items()}
    shapes = [values.shape for values in tables.values()]
    size, bins = (max(lengths) for lengths in zip(*(shape[:2] for shape in shapes), strict=True))
    if size < 2 or any(shape not in ((size, bins), (1, bins), (1, 1)) for shape in shapes):
        raise InputError(
            f"signal has shape {np.shape(signal)} and background {np.shape(background)}; "
            "give yields by [prediction, bin], with at least two predictions"
        )
    if names is not None and len(names) != bins:
        raise InputError(f"there are {len(names)} names for {bins} bins; give one for each")
    samples = []
    for name, values in tables.items():
        if (values < 0).any():
            row, column = np.argwhere(values < 0)[0]
            raise InputError(
                f"{name} is {values[row, column]:g} in prediction {row + 1}, bin {column + 1}; "
                "give yields that are not negative"
            )
        members = [Ensemble("prediction", values)] if len(values) > 1 else []
        samples.append(
            Sample(name, np.broadcast_to(values.mean(axis=0), bins), members, signal=name == "signal")
        )
    if not tables["signal"].any():
        raise InputError("signal is 0 in every bin, so the data say nothing about it; give its yield")
    note = f"The yields' prior is the ensemble of {size} predictions itself, so it has no tails beyond them."
    channel = Channel("counts", samples, names)
    return TemplateModel(Spec([channel], {"prediction": Choice(size)}, notes=[note], local=["prediction"]))


def finite_array(value: Any, name: str) -> Floats:
    """An array of finite numbers, of either sign."""
    try:
        values = np.array(value, float)
    except (TypeError, ValueError):
        raise InputError(f"{name} is {value!r:.60}; give numbers, in rows of equal length") from None
    if values.size == 0 or not np.isfinite(values).all():
        raise InputError(f"{name} is empty or holds a value that is not finite; give finite numbers")
    return values


def _with_systematic(spec: Spec, systematic: Systematic, bins: int) -> Spec:
    name = systematic.name
    if name in spec.parameters:
        raise InputError(
            f"the model already has a parameter {name}; give each systematic once, under its own name"
        )
    components = dict.fromkeys(s.name for channel in spec.channels for s in channel.samples if not s.signal)
    given = systematic.background
    by_component = given if isinstance(given, Mapping) else dict.fromkeys(components, given)
    for component in by_component.keys() - components.keys():
        raise InputError(
            f"{name}: there is no background {component!r}; the model has {', '.join(components)}"
        )
    signal = _factors(systematic.signal, f"{name}: the signal's error", bins)
    backgrounds = {k: _factors(v, f"{name}: the error of {k}", bins) for k, v in by_component.items()}
    if all((factors == 1).all() for factors in (signal, *backgrounds.values())):
        raise InputError(
            f"{name} is 0 for every yield; give its relative error on the signal or the background"
        )
    channels, start = [], 0
    for channel in spec.channels:
        own = slice(start, start := start + np.size(channel.samples[0].nominal))
        samples = [
            _scaled(
                sample, name, (signal if sample.signal else backgrounds.get(sample.name, np.ones(bins)))[own]
            )
            for sample in channel.samples
        ]
        channels.append(dataclasses.replace(channel, samples=samples))
    return dataclasses.replace(spec, channels=channels, parameters={**spec.parameters, name: Normal()})


def _factors(errors: ArrayLike, name: str, bins: int) -> Floats:
    values = finite_array(errors, name)
    if values.shape not in ((), (bins,)):
        raise InputError(
            f"{name} has {values.size} values but the model has {bins} bins; give one, or one for each"
        )
    if (bad := np.flatnonzero(values <= -1)).size:
        raise InputError(
            f"{place(name, bad[0], values)} is {values.flat[bad[0]]:g}; give a fraction above -1"
        )
    return np.broadcast_to(1 + values, bins)


def _scaled(sample: Sample, parameter: str, factors: Floats) -> Sample:
    if factors.min() == factors.max():
        added = [] if factors[0] == 1 else [LogNormal(parameter, factors[0], 1 / factors[0])]
        return dataclasses.replace(sample, modifiers=[*sample.modifiers, *added])
    # A factor for each bin is a morph of the logarithms, which can't be mixed with additive terms.
    nominal = np.asarray(sample.nominal, float)
    additive = (Shift, Ensemble) if sample.logarithmic else (Shift, Ensemble, Morph)
    if sample.renormalise or nominal.min() < 0 or any(isinstance(m, additive) for m in sample.modifiers):
        raise InputError(
            f"{parameter} differs between bins, but {sample.name} already has errors that move its shape; "
            "give one value for all bins, or include it in those errors"
        )
    morph = Morph(parameter, nominal * factors, nominal / factors)
    return dataclasses.replace(sample, modifiers=[*sample.modifiers, morph], logarithmic=True)
