"""A stored node's members, as terms and names of the graph."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from refprior.io.roofit.graph import Node, Private, Variable
from refprior.io.roofit.streams import DamageError, Stored, items_of
from refprior.io.roofit.variables import UnsupportedError, floats, named_binning, variable_of
from refprior.models.formulas import Term
from refprior.numerics.arrays import Floats

_MOST_LISTED = 10_000


class Members(Mapping[str, Term]):
    """One object. Its proxies are looked up by name, and give terms.

    Parameters
    ----------
    nodes
        All the workspace's objects, by name.
    parts
        Takes the nodes that a conversion makes up.
    version
        Of the ROOT that wrote it.
    """

    def __init__(self, stored: Stored, nodes: Mapping[str, Stored], parts: dict[str, Node], version: int):
        self.stored, self.version = stored, version
        self._nodes, self._parts = nodes, parts

    def __getitem__(self, proxy: str) -> Term:
        return self.term(self.target(proxy))

    def __contains__(self, proxy: object) -> bool:
        """Whether the class has this proxy, and it is set."""
        found = self.stored.get(str(proxy))
        return isinstance(found, Stored) and found.is_a("RooArgProxy") and found["_arg"] is not None

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._own() if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def target(self, proxy: str) -> Stored:
        """The object that a proxy stands for."""
        if not isinstance(target := self.stored[proxy]["_arg"], Stored):
            raise DamageError(f"its member {proxy} stands for nothing")
        return target

    def term(self, target: Stored) -> Term:
        """A constant's number, and any other object's name."""
        return constant_of(target) if target.class_name == "RooConstVar" else target.name

    def terms(self, member: str) -> tuple[Term, ...]:
        """The terms in a list."""
        return tuple(map(self.term, items_of(self.stored[member])))

    def names(self, member: str) -> tuple[str, ...]:
        """The names in a list."""
        return tuple(each.name for each in items_of(self.stored[member]))

    def numbers(self, member: str) -> Floats:
        """An array."""
        self.spend(len(values := [] if self.stored[member] is None else self.stored[member]))
        return floats(values)

    def number(self, member: str) -> float:
        """A plain member."""
        return float(floats([self.stored[member]])[0])

    def variable(self, proxy: str) -> Variable:
        """The variable that a proxy must stand for."""
        if (target := self.target(proxy)).class_name != "RooRealVar":
            raise UnsupportedError(f"its argument {target.name!r} is a function; give it a variable")
        return variable_of(target)

    def of(self, stored: Stored) -> "Members":
        """Another object of the same workspace."""
        return Members(stored, self._nodes, self._parts, self.version)

    def spend(self, values: int) -> None:
        """Count what a conversion makes against the stream's limit."""
        self.stored.stream.spend(values)

    def part(self, node: Node, name: str | None = None) -> str:
        """Add a node that this one needs, and return its name."""
        name = name or f"{self.stored.name} (part {len(self._parts) + 1})"
        if name in self._nodes:
            raise DamageError(f"two objects are named {name!r}")
        self._parts[name] = node
        return name

    def require_full_range(self, member: str, use: str) -> None:
        """Refuse a named range that differs from its variable's own."""
        named = self.stored.get(member)
        name = named.name if isinstance(named, Stored) else named
        variables = (each for each in self._nodes.values() if each.class_name == "RooRealVar")
        self.spend(len(self._nodes) * (1 + name.count(",")) if name else 0)
        for variable in variables if name else ():
            for part in name.split(","):
                if (ends := named_binning(variable, part)) and ends[:2] != variable_of(variable)[1:3]:
                    raise UnsupportedError(
                        f"{use} the range {name!r} of {variable.name!r}; define it on the full range"
                    )

    def private(self) -> Private:
        """The object as one of an unknown class."""
        members: dict[str, Term | tuple[Term, ...]] = {}
        for name, value in self._own().items():
            if name in self:
                members[name] = self[name]
            elif isinstance(value, Stored) and value.is_a("RooAbsCollection") and value.get("_owner"):
                members[name] = self.terms(name)
            elif isinstance(value, int | float):
                members[name] = float(value)
            elif isinstance(value, np.ndarray) and value.size <= _MOST_LISTED:
                self.spend(value.size)
                members[name] = tuple(value.astype(float).tolist())
        return Private(self.stored.class_name, members, self.stored.is_a("RooAbsPdf"))

    def _own(self) -> dict[str, Any]:
        return self.stored.members_above("RooAbsPdf", "RooAbsReal", "RooAbsCategory", "RooAbsArg")


def constant_of(stored: Stored) -> float:
    """The value of a RooConstVar."""
    if math.isnan(value := float(stored["_value"])):
        raise DamageError("a constant is not a number")
    return value


Converter: TypeAlias = Callable[[Members], Node]
