"""Free parameters at their best background-only fit to the control channels and sidebands alone.

Every other nuisance is held, so that Asimov data made with the result resemble the real ones there.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from refprior.models.parts import Combination
from refprior.models.priors import Fixed
from refprior.models.template.model import TemplateModel
from refprior.models.unbinned.model import UnbinnedModel


def fitted_to_controls(
    model: Any, observed: Any, free: Sequence[str], values: Mapping[str, float]
) -> dict[str, float]:
    """Those of the ``free`` parameters that such data measure, with the others at these ``values``."""
    whole = {name: name for name in model.nuisance_names}
    model, whole = model.named_by(values) if model.alternatives else (model, whole)
    parts = list(_leaves(model, model.whole_data(observed), whole))
    fitted: dict[str, float] = {}
    for part, data, names in parts:
        if isinstance(part, TemplateModel) and part.has_control_channels:
            fitted |= _fit_counts(*_held(*_controls(part, data), names, free, values))
    sidebands = [part for part in parts if isinstance(part[0], UnbinnedModel) and part[0].is_blinded]
    if sidebands:
        left = [name for name in free if name not in fitted]
        fitted |= _fit_events([_held(*part, left, {**values, **fitted}) for part in sidebands])
    return {name: fitted[name] for name in free if name in fitted}


def _leaves(model: Any, data: Any, names: Mapping[str, str]) -> Iterator[tuple[Any, Any, Mapping[str, str]]]:
    """Each part that isn't masked, its data, and its nuisances' names in the whole."""
    if not isinstance(model, Combination):
        yield model, data, names
        return
    for (label, part), own in zip(model.every_part.items(), model.data_by_part(data), strict=True):
        if label not in model.masked_parts:
            inner = {name: model.name_in_whole(label, name) for name in part.nuisance_names}
            yield from _leaves(part, own, {name: names.get(whole, whole) for name, whole in inner.items()})


def _controls(model: TemplateModel, data: Any) -> tuple[TemplateModel, Any]:
    """The model of the control channels, and their counts. Nothing after this can see another count."""
    channels = [c if c.control else replace(c, masked=True) for c in model.whole_spec.channels]
    controls = TemplateModel(replace(model.whole_spec, channels=channels))
    return controls, controls.validate(data)


def _held(
    part: Any, data: Any, names: Mapping[str, str], free: Sequence[str], values: Mapping[str, float]
) -> tuple[Any, Any, Mapping[str, str]]:
    others = [name for name in part.nuisance_names if names[name] not in free and names[name] in values]
    return part.with_parameters({name: Fixed(float(values[names[name]])) for name in others}), data, names


def _fit_counts(model: TemplateModel, counts: Any, names: Mapping[str, str]) -> dict[str, float]:
    from refprior.engines.profile.fit import Likelihood

    if not model.nuisance_names:
        return {}
    best = Likelihood(model, counts).null_fit.nuisances
    return {names[name]: float(value) for name, value in zip(model.nuisance_names, best, strict=True)}


def _fit_events(parts: Sequence[tuple[UnbinnedModel, Any, Mapping[str, str]]]) -> dict[str, float]:
    from refprior.engines.unbinned.event_fits import best_nuisances
    from refprior.engines.unbinned.free import FreeRanges
    from refprior.models.unbinned.layout import Layout

    channels = [model.channel for model, _, _ in parts]
    layout = Layout(channels, [[names[name] for name in model.channel.names] for model, _, names in parts])
    if not layout.names:
        return {}
    data = [model.events(observed)[0] for model, observed, _ in parts]
    likelihood = FreeRanges(layout, flat=True).likelihood_of(data, factored=False)
    return dict(zip(layout.names, best_nuisances(likelihood, with_signal=False).tolist(), strict=True))
