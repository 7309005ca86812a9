"""Credible intervals as results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

from refprior.display.numbers import format_credibility, format_number
from refprior.display.report import Report, Result, with_errors
from refprior.errors import InputError
from refprior.models.protocol import Model
from refprior.numerics.estimate import Estimate

IntervalKind: TypeAlias = Literal["intrinsic", "central", "hpd"]
_ESTIMATE_NAMES = {"intrinsic": "Intrinsic estimate", "central": "Median", "hpd": "Mode"}


def check_credibility(credibility: float, name: str = "credibility") -> None:
    """Refuse anything but a fraction strictly between 0 and 1."""
    if not 0 < credibility < 1:
        raise InputError(f"{name} is {credibility}; give a fraction between 0 and 1, such as 0.95")


class Source(Protocol):
    """What a result asks of the posterior that it came from."""

    def context(self) -> dict[str, Any]:
        """What the result states beside its figures."""

    @property
    def model(self) -> Model: ...

    def report_of(
        self,
        title: str,
        rows: Sequence[tuple[str, str]],
        loss: str | None = None,
        *,
        notes: Sequence[str] = (),
    ) -> Report:
        """The result's report."""


@dataclass(frozen=True, repr=False)
class Interval(Result):
    """A credible region. It unpacks as ``(low, high)``.

    Attributes
    ----------
    pieces
        The region's (low, high) pieces. An HPD region can have several; `low` and `high` span them all.
    estimate
        The point that goes with the kind: the intrinsic estimate, the median or the mode.
    """

    pieces: tuple[tuple[Estimate, Estimate], ...]
    estimate: Estimate
    credibility: float
    kind: IntervalKind
    loss: str | None
    posterior: Source

    @property
    def low(self) -> Estimate:
        """The lower end."""
        return self.pieces[0][0]

    @property
    def high(self) -> Estimate:
        """The upper end."""
        return self.pieces[-1][1]

    @property
    def kind_name(self) -> str:
        """The kind, as people are shown it."""
        return "HPD" if self.kind == "hpd" else self.kind

    def __iter__(self) -> Iterator[Estimate]:
        return iter((self.low, self.high))

    def __len__(self) -> int:
        return 2

    def __getitem__(self, index: int) -> Estimate:
        return (self.low, self.high)[index]

    def __contains__(self, strength: float) -> bool:
        return any(low <= strength <= high for low, high in self.pieces)

    def text(self, digits: int = 5) -> str:
        """The pieces in brackets, with the digits that tell the ends apart."""
        while digits < 12 and self.high - self.low < 10.0 ** (3 - digits) * abs(self.high):
            digits += 1
        return " and ".join(
            f"[{format_number(a, digits)}, {format_number(b, digits)}]" for a, b in self.pieces
        )

    def rows(self) -> list[tuple[str, str]]:
        """The labelled figures."""
        name = f"{format_credibility(self.credibility)} {self.kind_name} interval"
        return [(name, self.text()), (_ESTIMATE_NAMES[self.kind], format_number(self.estimate, 5))]

    def report(self) -> Report:
        null, notes = self.posterior.model.null, []
        if (
            self.kind != "hpd"
            and null is not None
            and null in self.posterior.model.support
            and null not in self
        ):
            notes.append(
                f"Such an interval can leave out {null:g} even without a signal, so that is no evidence "
                "of one. The significance tests for a signal."
            )
        return self.posterior.report_of("Credible interval", self.rows(), loss=self.loss, notes=notes)

    def figures(self) -> dict[str, Any]:
        """The ends and the estimate by name."""
        return with_errors(interval=list(self), pieces=self.pieces, estimate=self.estimate)

    def as_dict(self) -> dict[str, Any]:
        """The figures and settings by name."""
        settings = {"credibility": self.credibility, "kind": self.kind, "loss": self.loss}
        return {**self.figures(), **settings, **self.posterior.context()}
