"""The user's options, as far as they bear on how a RooFit model is built."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from refprior.io.cells import parse_number
from refprior.models.names import fitting


@dataclass(frozen=True)
class Choices:
    """What the user says that bears on how a model is built.

    Attributes
    ----------
    frozen, released
        The names or patterns that will be frozen, with any values, and those that will get other priors.
        A constant that is named in full stays a parameter, so that it can be changed.
    classes
        For a private class, its formula or a Python function of its members.
    interests
        The parameters of interest, which vary even if the file holds them constant.
    """

    frozen: Mapping[str, Any] = field(default_factory=dict)
    released: Collection[str] = ()
    classes: Mapping[str, Any] = field(default_factory=dict)
    interests: Collection[str] = ()

    def names(self, name: str) -> bool:
        """Whether the user will change exactly this parameter."""
        return name in self.frozen or name in self.released or name in self.interests

    def freezes(self, name: str) -> str | None:
        """The last pattern that freezes this parameter."""
        return next((pattern for pattern in reversed(list(self.frozen)) if fitting(pattern, [name])), None)

    def value(self, name: str, stored: float) -> float:
        """Where a parameter will be frozen."""
        given = self.frozen.get(self.freezes(name) or "")
        return stored if given is None else parse_number(given, f"--freeze {name}")
