"""What is done alike to modifiers of every kind."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from refprior.models.formulas import names_in
from refprior.models.template.spec import BinScale, Channel, Formula, Modifier, PooledError, Scale, Spec


def parameters_of(modifier: Modifier) -> Iterator[str]:
    """The parameters that a modifier names."""
    if isinstance(modifier, Scale):
        yield from names_in(modifier.factor)
    elif isinstance(modifier, BinScale | PooledError):
        yield from names_in(*filter(None, modifier.parameters))
    else:
        yield modifier.parameter


def parameters_in(channels: Iterable[Channel]) -> set[str]:
    """The parameters that any sample of these channels names."""
    modifiers = (m for channel in channels for sample in channel.samples for m in sample.modifiers)
    return {name for modifier in modifiers for name in parameters_of(modifier)}


def without_unused(spec: Spec, channels: Sequence[Channel]) -> Spec:
    """The description with these channels, and without the parameters that only the old ones had."""
    gone = parameters_in(spec.channels) - parameters_in(channels)
    parameters = {name: prior for name, prior in spec.parameters.items() if name not in gone}
    groups = {group: [name for name in names if name not in gone] for group, names in spec.groups.items()}
    return replace(spec, channels=channels, parameters=parameters, groups=groups)


def renamed(modifier: Modifier, names: Mapping[str, str]) -> Modifier:
    """The modifier with new names for some of its parameters."""

    def term(old: Any) -> Any:
        if isinstance(old, Formula):
            return Formula(old.operation, tuple(map(term, old.arguments)))
        return names.get(old, old)

    if isinstance(modifier, Scale):
        return Scale(term(modifier.factor))
    if isinstance(modifier, BinScale | PooledError):
        return modifier._replace(parameters=[term(name) for name in modifier.parameters])
    return modifier._replace(parameter=term(modifier.parameter))
