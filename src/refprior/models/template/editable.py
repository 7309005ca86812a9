"""The methods that edit a binned model's nuisances."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

from refprior.errors import InputError
from refprior.models.adjustable import Adjustable
from refprior.models.names import matching
from refprior.models.template import edits
from refprior.models.template.spec import Spec


class Editable(Adjustable):
    """Each edit returns a new model, and leaves a note that every result shows."""

    whole_spec: Spec

    def with_spec(self, spec: Spec) -> Self:
        """The model of another description."""
        raise NotImplementedError

    def symmetrise(self, *patterns: str, same_side_only: bool = False) -> Self:
        """Make the up and down variations of these parameters symmetric; by default, those of all.

        Variations on opposite sides of the nominal yield get the mean of their sizes. Where both lie on one
        side, the larger stays and is mirrored. Factors are treated in their logarithms, and shapes bin by
        bin. With ``same_side_only``, variations on opposite sides are left as they are.
        """
        names = set(self._all_matching(patterns or ["*"]))
        return self.with_spec(edits.symmetrised(self.whole_spec, names, same_side_only))

    def prune(self, *patterns: str, below: float | None = None) -> Self:
        """Remove these parameters, and every variation that moves its sample by less than ``below``.

        That share must hold in every bin of the sample in its channel, both up and down.
        """
        spec = edits.pruned(self.whole_spec, self._all_matching(patterns)) if patterns else self.whole_spec
        return self.with_spec(spec if below is None else edits.pruned_below(spec, below))

    def rename(self, names: Mapping[str, str]) -> Self:
        """Give parameters new names. Those that then share one are one parameter, so fully correlated.

        An old name may hold wildcards. A set of parameters for each bin, ``NAME[0]``, ``NAME[1]`` and so
        on, is renamed as a whole by ``NAME``.
        """
        changes: dict[str, str] = {}
        groups = dict(self.groups)
        for old, new in names.items():
            if not isinstance(new, str) or not new.strip():
                raise InputError(f"the new name of {old!r} is {new!r}; give a name")
            members = groups.get(old, ())
            if members and all(name.startswith(f"{old}[") for name in members):
                changes |= {name: new + name.removeprefix(old) for name in members}
                groups[new] = [*groups.get(new, ()), *groups.pop(old)] if new != old else members
            else:
                changes |= dict.fromkeys(matching(old, list(self.parameters), "parameter"), new)
        note = "renamed " + ", ".join(f"{old!r} to {new!r}" for old, new in names.items())
        return self.with_spec(edits.with_names(replace(self.whole_spec, groups=groups), changes, note))

    def decorrelate(self, *patterns: str, by: edits.Split = "channel") -> Self:
        """Split parameters into independent ones, ``NAME_CHANNEL`` or ``NAME_SAMPLE``, with the same prior.

        The old name becomes the group of the new ones.
        """
        names = dict.fromkeys(self._all_matching(patterns))
        return self.with_spec(edits.decorrelated(self.whole_spec, names, by))

    def _all_matching(self, patterns: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(name for pattern in patterns for name in self.parameters_matching(pattern)))
