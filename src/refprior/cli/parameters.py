"""A command's result for each parameter of interest."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import click

from refprior.cli.options import Settings
from refprior.cli.output import Printable, emit, raise_failures
from refprior.errors import RefpriorError

if TYPE_CHECKING:
    from refprior.display.report import Report
    from refprior.models.protocol import Model
    from refprior.scans.points import Point

R = TypeVar("R", bound=Printable)
_PLACEHOLDER = "{parameter}"


@dataclass(frozen=True)
class ByParameter(Generic[R]):
    """The results by name, which is empty for a plain strength.

    Attributes
    ----------
    several
        Whether the model has several parameters of interest, even if only one has a result.
    """

    results: Mapping[str, R]
    several: bool
    failures: Sequence[Point] = ()
    notes: Sequence[str] = ()

    def report(self) -> Report:
        """One parameter's own report, or those of all in one table."""
        from refprior.display.by_parameter import side_by_side
        from refprior.display.report import titled

        reports = {name: result.report() for name, result in self.results.items()}
        reports = {name: replace(own, title=titled(own.title, name)) for name, own in reports.items()}
        whole = side_by_side(reports) if self.several else next(iter(reports.values()))
        return replace(whole, notes=[*self.notes, *whole.notes])

    def as_dict(self) -> dict[str, Any]:
        """One parameter's keys, or those of each under ``pois``."""
        found = {name: {"parameter": name, **own.as_dict()} for name, own in self.results.items() if name}
        if self.several:
            return {"pois": found | {point.name: point.outcome() for point in self.failures}}
        return next(iter(found.values()), None) or dict(self.results[""].as_dict())

    def finish(
        self, settings: Settings, notes: Sequence[str], draw: Callable[[R, Path], object] | None = None
    ) -> None:
        """Print the results, draw them for ``--plot``, and end the command with any failure."""
        emit(self, settings, notes)
        if draw and settings.plot and self.several and not is_for_each(settings.plot):
            from refprior.paper.rows import draw_parameters
            from refprior.scans.points import Point

            draw_parameters(
                [Point(n, figures=own.as_dict()) for n, own in self.results.items()], settings.plot
            )
        elif draw and settings.plot:
            for result, path in zip(
                self.results.values(), paths_for(settings.plot, self.results), strict=True
            ):
                draw(result, path)
        raise_failures(self.failures)


def for_each(model: Model, analyse: Callable[[Model], R], needs_null: bool = False) -> ByParameter[R]:
    """The result for each parameter of interest. One of several may fail without losing the others."""
    if len(names := model.parameters_of_interest) < 2:
        return ByParameter({model.parameter: analyse(model)}, several=False)
    from refprior.scans.points import Point

    untested = [name for name in names if needs_null and model.of(name).null is None]
    results, errors = dict[str, R](), dict[str, RefpriorError]()
    for name in [name for name in names if name not in untested] or names:
        try:
            results[name] = analyse(model.of(name))
        except RefpriorError as error:
            errors[name] = error
    if not results:
        raise next(iter(errors.values()))
    notes = [
        f"There is no result for {name}, which has no null; give it one with --null." for name in untested
    ]
    return ByParameter(results, True, [Point(name, failure=error) for name, error in errors.items()], notes)


def is_for_each(path: Path) -> bool:
    """Whether a file's name has a place for the parameter's."""
    return _PLACEHOLDER in path.name


def require_each(model: Model, *paths: Path | None) -> None:
    """Refuse a file that several parameters would share."""
    for path in paths:
        if path and len(model.parameters_of_interest) > 1 and not is_for_each(path):
            raise click.UsageError(f"each parameter of interest gets a file; name it {for_each_of(path)}")


def for_each_of(path: Path) -> Path:
    """A file's name with a place for the parameter's."""
    return path.with_stem(f"{path.stem}_{_PLACEHOLDER}")


def paths_for(path: Path, names: Iterable[str]) -> list[Path]:
    """The file of each parameter."""
    from refprior.display.writing import file_words

    words = file_words([name or "strength" for name in names])
    return [path.with_name(path.name.replace(_PLACEHOLDER, word)) for word in words]
