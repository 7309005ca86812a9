"""The options that the commands share."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import click

from refprior.cli.output import Progress, warn

if TYPE_CHECKING:
    from refprior.engines.select import PriorLike
    from refprior.inference.joint import JointPosterior
    from refprior.inference.posteriors import Posterior
    from refprior.models.protocol import Model
    from refprior.studies.limits import Limits

Command: TypeAlias = Callable[..., Any]
Decorator: TypeAlias = Callable[[Command], Command]


class _Fraction(click.ParamType):  # type: ignore[type-arg]
    name = "fraction"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip()
        try:
            if text.endswith("%"):
                number = float(text[:-1].strip() + "e-2")
            else:
                number = 1 - float(text[2:]) if text.startswith("1-") else float(text)
        except ValueError:
            number = -1.0
        if not 0 < number < 1:
            self.fail(f"{text} is not between 0 and 1; write it as 0.95, 95% or 1-0.05", param, ctx)
        return number


class OutputFile(click.ParamType):  # type: ignore[type-arg]
    """A file to write, checked before the computation rather than after it."""

    name = "file"

    def __init__(self, suffixes: Sequence[str]) -> None:
        self._suffixes = suffixes

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        path = Path(value)
        if path.suffix.lower() not in self._suffixes:
            self.fail(f"the name {value} must end in one of {', '.join(self._suffixes)}", param, ctx)
        if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            self.fail(
                f"cannot write {value}; name a file in a folder that exists and is writable", param, ctx
            )
        return path


FRACTION = _Fraction()
PICTURE = OutputFile((".pdf", ".png", ".svg", ".eps", ".jpg", ".jpeg"))


@dataclass(frozen=True)
class Settings:
    """The shared options of one run."""

    prior_text: str = "method1"
    credibility: float = 0.95
    tolerance: float = 0.005
    seed: int = 0
    workers: int | None = None
    scheduler: str | None = None
    plot: Path | None = None
    json: bool = False
    progress: Progress = field(default_factory=Progress)
    _joints: dict[tuple[int, int], JointPosterior] = field(default_factory=dict, init=False)

    @functools.cached_property
    def prior(self) -> PriorLike:
        """The strength's prior."""
        from refprior.io.prior_text import strength_prior

        return strength_prior(self.prior_text)

    @functools.cached_property
    def executor(self) -> Any:
        """The Dask cluster of ``--scheduler``, connected on first use; otherwise None."""
        if self.scheduler is None:
            return None
        from refprior.cli.cluster import connect

        return click.get_current_context().with_resource(connect(self.scheduler))

    @property
    def sampling(self) -> dict[str, Any]:
        """The keyword arguments of every sampled computation."""
        return {
            "tolerance": self.tolerance,
            "seed": self.seed,
            "workers": self.workers,
            "progress": self.progress,
        }

    def posterior(self, model: Model, observed: Any) -> Posterior:
        """The posterior under these options."""
        from refprior.inference.posteriors import posterior

        if len(model.parameters_of_interest) < 2:
            return posterior(model, observed, prior=self.prior, **self.sampling)
        from refprior.inference.joint import joint_posterior

        # The parameters of one model share the search for its modes.
        if (key := (id(cast(Any, model).whole), id(observed))) not in self._joints:
            self._joints[key] = joint_posterior(model, observed, self.prior, **self.sampling)
        return self._joints[key][model.parameter]

    def limits(
        self, model: Model, observed: Any, expected: dict[str, Any] | None, cls: bool = False
    ) -> Limits:
        """The observed and expected limits, and on request those of CLs, under these options."""
        from refprior.studies.limits import limits_of

        return limits_of(
            model,
            observed,
            self.prior,
            self.credibility,
            expected,
            self.executor,
            cls,
            self.posterior,
            **self.sampling,
        )


def _given(names: Container[str]) -> Iterator[str]:
    """The flags of those options with these keywords that the command line has."""
    context = click.get_current_context()
    for option in context.command.params:
        source = context.get_parameter_source(name := option.name or "")
        if name in names and source is click.core.ParameterSource.COMMANDLINE:
            yield max(option.opts, key=len)


def refuse_given(names: Container[str], reason: str) -> None:
    """Refuse the first of these options that is given."""
    for flag in _given(names):
        raise click.UsageError(f"{flag} {reason}")


def warn_unused(names: Container[str], use: str) -> None:
    """Warn of each of these options that is given, and say what it applies to instead."""
    for flag in _given(names):
        warn(f"{flag} has no effect here; it applies to {use}")


def bundled(keyword: str, build: Callable[..., Any], options: dict[str, Decorator]) -> Decorator:
    """Add options to a command, which receives them as one object, ``build(**values)``."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**values: Any) -> Any:
            bundle = build(**{name: values.pop(name) for name in options})
            return command(**values, **{keyword: bundle})

        for option in reversed(options.values()):
            option(run)
        return run

    return decorate


def shared_options(
    credibility: float | None = 0.95,
    plot: bool = True,
    prior: bool = True,
    credibility_of: str = "the result",
    scheduler: bool = False,
) -> Decorator:
    """Give a command ``settings: Settings``. ``credibility`` is that option's default; None leaves it out."""
    options: dict[str, Decorator] = {
        "prior_text": click.option(
            "--prior",
            "prior_text",
            default="method1",
            metavar="PRIOR",
            help="The prior on the strength: the reference prior method1 (default) or method2, flat, a "
            "distribution such as uniform:0,10 or gamma:1+-0.5, or the file of a saved or tabulated prior.",
        ),
        "credibility": click.option(
            "--credibility",
            type=FRACTION,
            default=credibility,
            show_default=True,
            help=f"The credibility of {credibility_of}.",
        ),
        "tolerance": click.option(
            "--tolerance",
            type=FRACTION,
            default=0.005,
            show_default=True,
            help="The relative standard error that a sampled 95% limit runs to.",
        ),
        "seed": click.option(
            "--seed", type=click.IntRange(0), default=0, metavar="N", help="The random seed."
        ),
        "workers": click.option(
            "--workers",
            type=click.IntRange(1),
            metavar="N",
            help="Cores to use; results don't depend on it.",
        ),
        "scheduler": click.option(
            "--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, such as tcp://host:8786."
        ),
        "plot": click.option("--plot", type=PICTURE, help="Draw the result: .pdf, .png or .svg."),
        "json": click.option("--json", is_flag=True, help="Print one JSON value."),
    }
    unwanted = {"prior_text": not prior, "credibility": credibility is None, "plot": not plot}
    unwanted["scheduler"] = not scheduler
    return bundled("settings", _settings, {name: o for name, o in options.items() if not unwanted.get(name)})


def _settings(**values: Any) -> Settings:
    settings = Settings(**values)
    click.get_current_context().call_on_close(settings.progress.clear)
    return settings


loss_option: Decorator = click.option(
    "--loss",
    type=click.Choice(["marginal", "conditional", "profile"]),
    help="How the loss behind intrinsic intervals treats the nuisances. The default is marginal for counting "
    "models, and profile for others.",
)
each_option: Decorator = click.option(
    "--each", is_flag=True, help="Make every row of the tables a search of its own."
)
quantity_option: Decorator = click.option(
    "--quantity",
    metavar="'NAME [UNIT] = FORMULA'",
    help="Quote the limits as a power of the strength r: 'half-life [yr] = 1e26 / r'.",
)
cls_option: Decorator = click.option(
    "--cls", is_flag=True, help="Add the asymptotic CLs limit and its expected band, for comparison."
)


def _expected(expected: bool, **toys: Any) -> dict[str, Any] | None:
    if expected or toys["blind"]:
        return toys
    # A scan's --paper implies --expected.
    if click.get_current_context().params.get("paper"):
        return toys
    refuse_given(toys, "applies to expected limits; add --expected")
    return None


TOY_OPTIONS: dict[str, Decorator] = {
    "ensemble": click.option(
        "--ensemble",
        type=click.Choice(["prior", "postfit", "fixed"]),
        help="Where each toy gets its true nuisances: from their priors (the default, if all have one), from "
        "the background-only fit, or at their central values.",
    ),
    "blind": click.option(
        "--blind",
        is_flag=True,
        help="Give only expected results, and use no counts outside the control channels.",
    ),
    "toys": click.option(
        "--toys",
        type=click.IntRange(1),
        metavar="N",
        help="A fixed number of toys; by default as many as needed.",
    ),
}
expected_options = bundled(
    "expected",
    _expected,
    {"expected": click.option("--expected", is_flag=True, help="Add the limits expected without a signal.")}
    | TOY_OPTIONS,
)
"""Gives a command ``expected``: the keywords of `expected_limits`, or None if none are wanted."""
