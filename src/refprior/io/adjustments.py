"""What options add to a model: shared errors, edits, frozen parameters, priors and control channels."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

from refprior.errors import InputError
from refprior.io.cells import parse_number, plain_text
from refprior.io.options import LoadOptions, as_list
from refprior.io.prior_text import nuisance_prior
from refprior.models.adjustable import Adjustable
from refprior.models.combination import as_spec, combine, disputed
from refprior.models.correlated import Systematic, with_systematics
from refprior.models.counting import CountingModel
from refprior.models.names import matching
from refprior.models.template.model import TemplateModel

Changed = TypeVar("Changed", bound=Adjustable)
_SAME_SIDE = "same-side"


def with_common_errors(model: CountingModel | TemplateModel, systematics: Mapping[str, Any]) -> TemplateModel:
    """The model with relative errors that are common to its bins.

    Each is one size for every yield, or sizes by ``signal``, ``background`` or a component's name: as a
    dictionary, or as text such as ``signal:3%,background:5%``.
    """
    return with_systematics(model, [_systematic(name, sizes) for name, sizes in systematics.items()])


def as_template(model: CountingModel | TemplateModel) -> TemplateModel:
    """The same model in the form whose parameters can be changed."""
    return model if isinstance(model, TemplateModel) else TemplateModel(as_spec(model))


def edit(given: CountingModel | TemplateModel, options: LoadOptions) -> TemplateModel:
    """The model with its nuisances renamed, decorrelated, symmetrised and pruned, in that order."""
    model = as_template(given)
    if options.rename:
        model = model.rename(options.rename)
    for pattern, by in values_by_name(options.decorrelate).items():
        model = model.decorrelate(pattern, by=by or "channel")
    patterns = as_list(options.symmetrise)
    if named := [pattern for pattern in patterns if pattern != _SAME_SIDE]:
        model = model.symmetrise(*named)
    if _SAME_SIDE in patterns:
        model = model.symmetrise(same_side_only=True)
    size = None if options.prune_below is None else _relative(options.prune_below, "--prune-below")
    return model.prune(*as_list(options.prune), below=size) if options.prune or size is not None else model


def rows_as_channels(model: CountingModel) -> TemplateModel:
    """The same model with a channel for each bin, so that some can be named as control channels."""
    return TemplateModel(as_spec(model, split=True))


def adjust(
    model: CountingModel | TemplateModel,
    freeze: Any,
    priors: Mapping[str, Any],
    control_channels: Sequence[str],
    yields: Collection[str] = (),
) -> TemplateModel:
    """The model with other priors and frozen parameters, and with its control channels named."""
    template = _changed(as_template(model), values_by_name(freeze), priors, yields)
    return template.with_control_channels(*control_channels) if control_channels else template


def adjust_unbinned(
    models: Sequence[Any], binned: Any, freeze: Any, priors: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any], dict[str, Any]]:
    """The unbinned inputs, adjusted; and the frozen values and priors that are left for a ``binned`` model.

    A name holds in every input that has it. With an input's label, as in ``background[part 2]``, it holds in
    that one alone.
    """
    options, first = (values_by_name(freeze), priors), 1 if binned is None else 2
    adjusted, used = [], set[str]()
    for number, model in enumerate(models, start=first):
        names = {p: p.removesuffix(f"[part {number}]") for option in options for p in option}
        known = {pattern: name for pattern, name in names.items() if model.has_parameter(name)}
        values, own = ({known[p]: value for p, value in option.items() if p in known} for option in options)
        adjusted.append(_changed(model, values, own, ()) if known else model)
        used.update(known)
    if binned is None:
        for pattern in (p for option in options for p in option if p not in used):
            matching(pattern, [name for model in models for name in model.parameters], "parameter")
        return adjusted, {}, {}
    template = as_template(binned)
    values, own = (
        {p: value for p, value in option.items() if p not in used or template.has_parameter(p)}
        for option in options
    )
    return adjusted, values, own


def _changed(
    model: Changed, values: Mapping[str, Any], priors: Mapping[str, Any], yields: Collection[str]
) -> Changed:
    priors = {
        name: nuisance_prior(prior, f"the prior of {name}") if isinstance(prior, str) else prior
        for name, prior in priors.items()
    }
    frozen = _parameters("--freeze", values, model, yields)
    if both := frozen & _parameters("--nuisance-prior", priors, model, yields):
        raise InputError(
            f"{min(both)!r} is both frozen and given a prior, which would have no effect; keep one"
        )
    return model.with_priors(priors).freeze(
        *(
            name if value is None else {name: parse_number(value, f"--freeze {name}")}
            for name, value in values.items()
        )
    )


def reconcile(models: Sequence[Any], freeze: Any, priors: Mapping[str, Any]) -> list[Any]:
    """The inputs of a combination, made to agree on the shared parameters that `adjust` will change."""
    templates = [model for model in models if isinstance(model, TemplateModel)]
    if not (names := disputed([model.spec for model in templates])):
        return list(models)
    first = {n: m.spec.parameters[n] for m in reversed(templates) for n in names & m.spec.parameters.keys()}

    def changed(replaced: set[str], frozen: set[str]) -> list[Any]:
        return [
            model.with_priors({n: first[n] for n in replaced & model.spec.parameters.keys()}).freeze(
                *(frozen & model.spec.parameters.keys())
            )
            if model in templates
            else model
            for model in models
        ]

    # What a wildcard or a group stands for depends on all the inputs.
    whole, values = combine(*((model, None) for model in changed(names, set())))[0], values_by_name(freeze)
    replaced: set[str] = set()
    frozen: set[str] = set()
    for pattern, value in (*values.items(), *priors.items()):
        if whole.has_parameter(pattern):
            (frozen if value is None else replaced).update(
                names.intersection(whole.parameters_matching(pattern))
            )
    return changed(replaced, frozen)


def values_by_name(given: Any) -> Mapping[str, Any]:
    """An option that takes names, each with a value or without."""
    return given if isinstance(given, Mapping) else dict.fromkeys(as_list(given))


def _parameters(
    option: str,
    changes: Mapping[str, Any],
    model: Adjustable,
    yields: Collection[str],
) -> set[str]:
    """The parameters that an option changes. Refuses any to which it cannot apply as it is meant."""
    changed: set[str] = set()
    for pattern, value in changes.items():
        if not (names := model.parameters_matching(pattern)):
            raise InputError(f"{option} {pattern}: the group has no parameter in this model; leave it out")
        # Such a parameter is a factor of mean 1, so a value meant as events would multiply the yield.
        factors = [name for name in names if name.startswith(tuple(f"{own}[" for own in yields))]
        if factors and value is not None:
            raise InputError(
                f"{option} {pattern}: {factors[0]!r} is a yield of the table or of -b and -s; "
                "give its value and error there"
            )
        changed.update(names)
    return changed


def _systematic(name: str, sizes: Any) -> Systematic:
    place = f"--systematic {name}"
    if isinstance(sizes, str) and ":" in sizes:
        pairs = [item.partition(":")[::2] for item in sizes.split(",")]
        sizes = {target.strip(): size for target, size in pairs}
        if len(sizes) < len(pairs):
            raise InputError(f"{place}: a yield is named twice; keep one")
    if not isinstance(sizes, Mapping):
        sizes = {"signal": sizes, "background": sizes}
    components = {target: _relative(size, place) for target, size in sizes.items()}
    signal = components.pop("signal", 0.0)
    if "background" in components and len(components) > 1:
        raise InputError(f"{place}: give the error of the whole background or those of its components")
    return Systematic(name, signal, components.get("background", components))


def _relative(size: Any, place: str) -> Any:
    if not isinstance(size, str):
        return size
    if (text := plain_text(size)).endswith("%"):
        return parse_number(text[:-1], place) / 100
    if abs(fraction := parse_number(text, place)) >= 1:
        raise InputError(
            f"{place}: {text} would be an error of {fraction:.0%}; write the size with a percent sign"
        )
    return fraction
