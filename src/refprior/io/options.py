"""The options of `load`: for each its flag on the command line, the inputs it applies to, and its form."""

# ruff: noqa: RUF009 (`_option` returns a dataclass field)
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, NamedTuple

from refprior.errors import InputError
from refprior.io.files import PathLike
from refprior.io.quantities import Reading
from refprior.io.sources import Source


class _Form(NamedTuple):
    """The types that an option takes, and those in words."""

    types: Any
    wanted: str


_ANY = _Form(object, "")
_NAME = _Form(str, "one name")
_NAMES = _Form(Iterable, "a name or a list of names")
_BY_NAME = _Form(Mapping, "a dictionary by name")
_ASSIGNMENTS = _Form(Iterable, "a dictionary by name")
_PATH = _Form(str | os.PathLike, "the path of one file")
_NUMBER = _Form(str | Real, "one number")
_VALUES = _Form(str | Real | Mapping | list | tuple, "a strength, or a dictionary of values by name")

_TABLE, _WORKSPACE, _CARD, _EVENTS = ("table",), ("workspace",), ("datacard",), ("unbinned model",)
_COLUMNS = (*_TABLE, "HEPData record")
_ROOFIT = ("RooFit model",)
_BINNED = ("table", "workspace", "datacard", "HEPData record", *_ROOFIT)
_EVERY = (*_BINNED, *_EVENTS)
# These apply to a table of signal yields too.
_FOR_SIGNAL_YIELDS = ("columns", "ignore_columns", "systematics")


def _option(flag: str, kinds: Sequence[str], form: _Form = _ANY, change: bool = False) -> Any:
    """A ``change`` is made to a model once it is read, and so applies to every point of any scan."""
    return field(default=None, metadata={"flag": flag, "kinds": kinds, "form": form, "change": change})


@dataclass(frozen=True)
class LoadOptions:
    """The keywords of `load`."""

    estimate: Reading | None = _option("--estimate", _TABLE)
    columns: Mapping[str, str] | None = _option("--column", _COLUMNS, _BY_NAME)
    ignore_columns: Sequence[str] | None = _option("--ignore-column", _TABLE, _NAMES)
    components: Sequence[str] | None = _option("--component", _COLUMNS, _NAMES)
    events_per: Any = _option("--events-per", _COLUMNS)
    keep_rows: Sequence[str] | None = _option("--keep-row", _TABLE, _NAMES)
    systematics: Mapping[str, Any] | None = _option("--systematic", _TABLE, _BY_NAME)
    covariance: PathLike | None = _option("--covariance", _TABLE, _PATH)
    predictions: PathLike | None = _option("--predictions", _TABLE, _PATH)
    patch: Any = _option("--patch", _WORKSPACE)
    patch_name: str | None = _option("--patch-name", _WORKSPACE, _NAME)
    accept_digest: bool | None = _option("--accept-digest", _WORKSPACE)
    measurement: str | None = _option("--measurement", _WORKSPACE, _NAME)
    member: str | None = _option("--member", _WORKSPACE, _NAME)
    workspace: str | None = _option("--workspace", _ROOFIT, _NAME)
    config: str | None = _option("--config", _ROOFIT, _NAME)
    data: str | None = _option("--data", _ROOFIT, _NAME)
    classes: Mapping[str, Any] | None = _option("--class", (*_CARD, *_ROOFIT), _BY_NAME)
    mass: float | str | None = _option("--mass", (*_CARD, *_EVENTS), _NUMBER)
    keywords: Mapping[str, str] | None = _option("--keyword", _CARD, _BY_NAME)
    signal_yields: Any = _option("--signal-yields", (*_WORKSPACE, *_CARD))
    rename: Mapping[str, str] | None = _option("--rename", _BINNED, _BY_NAME, change=True)
    decorrelate: Any = _option("--decorrelate", _BINNED, _NAMES, change=True)
    symmetrise: Any = _option("--symmetrise", _BINNED, _NAMES, change=True)
    prune: Sequence[str] | None = _option("--prune", _BINNED, _NAMES, change=True)
    prune_below: float | str | None = _option("--prune-below", _BINNED, _NUMBER, change=True)
    poi: Any = _option("--poi", _EVERY, _NAMES, change=True)
    scale: Any = _option("--scale", _EVERY, _ASSIGNMENTS, change=True)
    physics_options: Any = _option(
        "--PO", _EVERY, _Form(Iterable, "texts such as 'map=.*/ggH:a[1,0,9]'"), change=True
    )
    coefficients: Any = _option("--coefficients", _EVERY, change=True)
    range: Any = _option("--range", _EVERY, _ASSIGNMENTS, change=True)
    null: Any = _option("--null", _EVERY, _ASSIGNMENTS, change=True)
    freeze: Any = _option("--freeze", _EVERY, _NAMES, change=True)
    priors: Mapping[str, Any] | None = _option("--nuisance-prior", _EVERY, _BY_NAME, change=True)
    control_channels: Sequence[str] | None = _option("--control-channel", _BINNED, _NAMES, change=True)
    mask: Sequence[str] | None = _option("--mask", _EVERY, _NAMES, change=True)
    blind_window: Any = _option(
        "--blind-window", (*_EVENTS, *_CARD, *_ROOFIT), _Form(Iterable, "its two ends"), change=True
    )
    asimov: Any = _option("--asimov", _EVERY, _VALUES, change=True)
    toy: Any = _option("--toy", _EVERY, _VALUES, change=True)
    toy_seed: int | None = _option("--toy-seed", _EVERY, change=True)

    def __post_init__(self) -> None:
        for name in (given := self.given()):
            types, wanted = _OPTIONS[name]["form"]
            if not isinstance(value := getattr(self, name), types):
                raise InputError(f"{name} is {value!r}; give {wanted}")
        if "asimov" in given and "toy" in given:
            raise InputError("--asimov and --toy each replace the data; leave one of them out")
        if "toy_seed" in given and "toy" not in given:
            raise InputError("--toy-seed applies to a toy; add one, as in --toy r=1")

    def given(self) -> dict[str, str]:
        """The options that are set, with their names on the command line."""
        return {name: own["flag"] for name, own in _OPTIONS.items() if is_set(getattr(self, name))}

    def changes(self) -> dict[str, Any]:
        """The values of the options that change a model or its data once they are read."""
        return {name: getattr(self, name) for name in self.given() if name in CHANGES}

    @property
    def scales_processes(self) -> bool:
        """Whether any option gives processes a factor in place of the strength."""
        return any(map(is_set, (self.scale, self.physics_options, self.coefficients)))

    @property
    def interests(self) -> tuple[str, ...] | None:
        """The names in ``poi``; None if no option bears on the parameters of interest."""
        if not self.scales_processes and not any(map(is_set, (self.poi, self.range, self.null))):
            return None
        return tuple(name.strip() for text in as_list(self.poi) for name in str(text).split(","))

    def allow(self, reason: str, *names: str) -> None:
        """Refuse every option but these."""
        for name, flag in self.given().items():
            if name not in names:
                raise InputError(f"{flag} cannot be used with {reason}; leave one of them out")

    def check(self, sources: Sequence[Source]) -> None:
        """Refuse an option that applies to none of the inputs."""
        for name, flag in self.given().items():
            kinds = _OPTIONS[name]["kinds"]
            if self.signal_yields is not None and name in _FOR_SIGNAL_YIELDS:
                continue
            if not any(source.kind in kinds for source in sources):
                choices = " or ".join(filter(None, [", ".join(kinds[:-1]), kinds[-1]]))
                raise InputError(
                    f"{flag} ({name}= in Python) applies to a{'n' * (kinds[0] == _EVENTS[0])} {choices}, "
                    f"but {sources[0].name} is not one; leave the option out"
                )


_OPTIONS = {option.name: option.metadata for option in fields(LoadOptions)}
INTEREST_OPTIONS = ("poi", "scale", "physics_options", "coefficients", "range", "null")
CHANGES = tuple(name for name, own in _OPTIONS.items() if own["change"])
"""The options that apply to a model however it was read."""


def load_options(keywords: Mapping[str, Any]) -> LoadOptions:
    """A user's keywords for reading files."""
    if unknown := [name for name in keywords if name not in _OPTIONS]:
        raise InputError(f"there is no option {unknown[0]!r}; those for reading are {', '.join(_OPTIONS)}")
    return LoadOptions(**keywords)


def is_set(value: Any) -> bool:
    """Whether an option has a value. Zero is one."""
    empty = isinstance(value, tuple | list | dict) and not value
    return value is not None and value is not False and not empty


def as_list(names: str | Sequence[str] | None) -> list[str]:
    """An option that takes several names, or one."""
    return [names] if isinstance(names, str) else list(names or ())
