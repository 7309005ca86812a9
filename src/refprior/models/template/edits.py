"""Changes to a model's nuisances. Each takes a `Spec` and gives another, with a note on what it did."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from refprior.errors import InputError
from refprior.models.names import listed
from refprior.models.priors import Fixed, Normal, NuisancePrior
from refprior.models.template.modifiers import parameters_of, renamed, without_unused
from refprior.models.template.spec import Channel, LogNormal, Modifier, Morph, Sample, Spec
from refprior.models.wording import Change
from refprior.numerics.arrays import Floats

Split: TypeAlias = Literal["channel", "sample"]
Rewrite: TypeAlias = Callable[[Channel, Sample, Modifier], Modifier | None]

# A move of less than this share of the nominal yield is rounding, and lies on no side.
_ROUNDING = 1e-9


def symmetrised(spec: Spec, names: Collection[str], same_side_only: bool) -> Spec:
    """Each pair of variations becomes a symmetric one, in the logarithm for factors.

    Moves to opposite sides get the mean of their sizes. Moves to the same side get the larger size, and the
    side on which that lies stays as it is. Shapes are treated bin by bin. A factor of zero has no
    logarithm, and is left alone.
    """
    changed: dict[str, None] = {}

    def change(channel: Channel, sample: Sample, modifier: Modifier) -> Modifier:
        if not isinstance(modifier, LogNormal | Morph) or modifier.parameter not in names:
            return modifier
        up, down, linear = _moves(sample, modifier)
        rounding = _ROUNDING * np.where(linear, np.abs(np.ravel(sample.nominal))[: len(up)], 1.0)
        same = (up * down > 0) & (np.minimum(np.abs(up), np.abs(down)) > rounding)
        chosen = same if same_side_only else np.abs(up + down) > rounding
        if not chosen.any():
            return modifier
        changed[modifier.parameter] = None
        move = np.where(same, np.where(np.abs(up) >= np.abs(down), up, -down), (up - down) / 2)
        if isinstance(modifier, LogNormal):
            return modifier._replace(up=float(np.exp(move[0])), down=float(np.exp(-move[0])))
        nominal = np.ravel(sample.nominal)
        sides = (nominal + move, nominal - move) if linear else (nominal * np.exp([move, -move]))
        up, down = (
            np.where(chosen, new, np.ravel(old)) for new, old in zip(sides, modifier[1:3], strict=True)
        )
        return modifier._replace(up=up, down=down)

    channels = _changed(spec, change)
    kind = "same-side" if same_side_only else "asymmetric"
    note = f"symmetrised the {kind} variations of {_listed(changed)}"
    return _noted(
        replace(spec, channels=channels), note if changed else f"found no {kind} variation to change"
    )


def pruned(spec: Spec, names: Collection[str]) -> Spec:
    """The parameters no longer affect any yield: each is held at its nominal value."""
    held = {name: Fixed(spec.parameters[name].frozen_value) for name in names}
    idle = {name for name, prior in held.items() if prior == Fixed(0.0)}

    def change(channel: Channel, sample: Sample, modifier: Modifier) -> Modifier | None:
        return None if isinstance(modifier, LogNormal | Morph) and modifier.parameter in idle else modifier

    spec = replace(spec, parameters={**spec.parameters, **held})
    return _noted(without_unused(spec, _changed(spec, change)), f"pruned {_listed(names)}")


def pruned_below(spec: Spec, size: float) -> Spec:
    """Without the variations that move their sample by less than this share, in every bin and either way.

    Only those of unit normal parameters are looked at, for which the variations are one standard deviation.
    """
    if not 0 < size < 1:
        raise InputError(f"the size to prune below is {size:g}; give a fraction such as 0.005, or 0.5%")
    dropped = 0

    def change(channel: Channel, sample: Sample, modifier: Modifier) -> Modifier | None:
        nonlocal dropped
        if not isinstance(modifier, LogNormal | Morph) or not _is_unit(spec.parameters[modifier.parameter]):
            return modifier
        nominal = np.ones(1) if isinstance(modifier, LogNormal) else np.ravel(sample.nominal)
        moves = np.abs([np.ravel(modifier.up) - nominal, np.ravel(modifier.down) - nominal])
        small = ((moves * abs(modifier.scale) < size * np.abs(nominal)) | (moves == 0)).all()
        dropped += int(small)
        return None if small else modifier

    new = without_unused(spec, _changed(spec, change))
    gone = [name for name in spec.parameters if name not in new.parameters]
    removed = f", which removes {_listed(gone)}" if gone else ""
    return _noted(new, f"pruned {dropped} variation{'s' * (dropped != 1)} below {100 * size:g}%{removed}")


def with_names(spec: Spec, names: Mapping[str, str], note: str) -> Spec:
    """Parameters under new names. Those that come to share a name are one parameter."""
    parameters: dict[str, NuisancePrior] = {}
    sources = defaultdict(list)
    for old, prior in spec.parameters.items():
        sources[new := names.get(old, old)].append(old)
        if parameters.setdefault(new, prior) != prior:
            raise InputError(
                f"{sources[new][0]!r} and {old!r} can't be one parameter, since their priors differ: "
                f"{parameters[new]} and {prior}; rename only parameters that have the same prior"
            )
    channels = _changed(spec, lambda channel, sample, modifier: renamed(modifier, names))
    groups = {g: list(dict.fromkeys(names.get(n, n) for n in members)) for g, members in spec.groups.items()}
    local = [name for name in spec.local if name not in names]
    joined = [f"; {listed(olds)} are now one parameter" for olds in sources.values() if len(olds) > 1]
    new_spec = replace(spec, channels=channels, parameters=parameters, groups=groups, local=local)
    return _noted(new_spec, note + "".join(joined[:4]))


def decorrelated(spec: Spec, names: Collection[str], by: Split) -> Spec:
    """Each parameter becomes an independent copy ``NAME_CHANNEL`` or ``NAME_SAMPLE`` wherever it acts."""
    if by not in ("channel", "sample"):
        raise InputError(f"can't decorrelate by {by!r}; choose 'channel' or 'sample'")
    copies: dict[str, dict[str, str]] = defaultdict(dict)
    for channel, sample, modifier in _modifiers(spec):
        place = channel.name if by == "channel" else sample.name
        for name in parameters_of(modifier):
            if name in names and not isinstance(spec.parameters[name], Fixed):
                copies[name][place] = f"{name}_{place}"
    if not (copies := {name: own for name, own in copies.items() if len(own) > 1}):
        raise InputError(f"{_listed(names)} acts in only one {by}, so there is nothing to decorrelate")
    new = [copy for own in copies.values() for copy in own.values()]
    if taken := [name for k, name in enumerate(new) if name in spec.parameters or name in new[:k]]:
        raise InputError(f"decorrelating would make a second parameter {taken[0]!r}; rename the first")

    def change(channel: Channel, sample: Sample, modifier: Modifier) -> Modifier:
        place = channel.name if by == "channel" else sample.name
        return renamed(modifier, {n: copies[n][place] for n in parameters_of(modifier) if n in copies})

    def split(name: str) -> Sequence[str]:
        return list(copies[name].values()) if name in copies else [name]

    new_spec = replace(
        spec,
        channels=_changed(spec, change),
        parameters={copy: prior for name, prior in spec.parameters.items() for copy in split(name)},
        groups={name: split(name) for name in copies}
        | {
            group: [copy for name in members for copy in split(name)]
            for group, members in spec.groups.items()
        },
        local=[copy for name in spec.local for copy in split(name)],
    )
    return _noted(new_spec, f"decorrelated {_listed(copies)} by {by}, into {len(new)} parameters")


def _moves(sample: Sample, modifier: LogNormal | Morph) -> tuple[Floats, Floats, bool]:
    """Of the up and the down variation, and whether they are in events rather than logarithms."""
    sides = np.array([np.ravel(modifier.up), np.ravel(modifier.down)], float)
    if isinstance(modifier, LogNormal):
        if not (sides > 0).all():
            return np.zeros(1), np.zeros(1), False
        return np.log(sides[0]), np.log(sides[1]), False
    nominal = np.ravel(sample.nominal)
    if not sample.logarithmic:
        return sides[0] - nominal, sides[1] - nominal, True
    up, down = np.log(np.divide(sides, nominal, out=np.ones_like(sides), where=(sides > 0) & (nominal > 0)))
    return up, down, False


def _is_unit(prior: NuisancePrior) -> bool:
    return isinstance(prior, Normal) and (prior.mean, prior.sd, prior.sd_below or 1.0) == (0.0, 1.0, 1.0)


def _modifiers(spec: Spec) -> Iterator[tuple[Channel, Sample, Modifier]]:
    return ((c, sample, m) for c in spec.channels for sample in c.samples for m in sample.modifiers)


def _changed(spec: Spec, change: Rewrite) -> list[Channel]:
    """The channels with each modifier replaced, or dropped for None."""

    def own(channel: Channel, sample: Sample) -> Sample:
        changed = (change(channel, sample, modifier) for modifier in sample.modifiers)
        return replace(sample, modifiers=[modifier for modifier in changed if modifier is not None])

    return [replace(c, samples=[own(c, sample) for sample in c.samples]) for c in spec.channels]


def _listed(names: Collection[str]) -> str:
    return listed(list(names), 12)


def _noted(spec: Spec, note: str) -> Spec:
    return replace(spec, notes=[*spec.notes, Change(f"Edit: {note}.")])
