"""Notes that programs can read too."""

from collections.abc import Iterable, Mapping
from typing import Any, Self


class Finding(str):
    """A sentence with the facts behind it. It goes wherever a plain note does.

    Attributes
    ----------
    kind
        What was found, as a JSON key.
    details
        The names and numbers, as JSON's keys and values.
    """

    kind: str
    details: Mapping[str, Any]

    def __new__(cls, sentence: str, kind: str = "", **details: Any) -> Self:
        self = super().__new__(cls, sentence)
        self.kind, self.details = kind, details
        return self

    def as_dict(self) -> dict[str, Any]:
        """The details, with the sentence under ``summary``."""
        return {"summary": str(self), **self.details}


def details_of(notes: Iterable[str]) -> dict[str, Any]:
    """The findings among some notes, each under its kind."""
    return {note.kind: note.as_dict() for note in notes if isinstance(note, Finding)}
