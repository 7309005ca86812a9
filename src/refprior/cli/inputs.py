"""The options that say what is analysed: files, or counts and yields."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import click

from refprior.cli.options import Decorator, bundled
from refprior.errors import InputError

if TYPE_CHECKING:
    from refprior.io.loading import Loaded, LoadOptions
    from refprior.io.measurands import Measurand
    from refprior.io.tables import Table
    from refprior.models.protocol import Model
    from refprior.scans.quantities import Conversion


@dataclass(frozen=True)
class Inputs:
    """The measurement as the command line gives it."""

    files: Sequence[str] = ()
    observed: Sequence[str] = ()
    background: Sequence[str] = ()
    signal: Sequence[str] = ()
    reading: Mapping[str, Any] = field(default_factory=dict)
    hide: Sequence[str] = ()

    def load(self, need_observed: bool = True) -> tuple[Model, Any]:
        """The model and the data, which are None if they are neither given nor needed."""
        if need_observed and self._loaded.observed is None:
            raise self.no_counts()
        return self._loaded.model, self._loaded.observed

    def notes(self, quoted: bool = False) -> Sequence[str]:
        """What was assumed in reading the input; and, unless it is ``quoted``, that a quantity is unused."""
        if quoted or not (quantity := self._quantity(None)):
            return self._loaded.notes
        unused = (
            f"The file's quantity, {quantity.definition.strip()}, is not applied: these figures are on r."
        )
        return [*self._loaded.notes, unused]

    def conversion(self, text: str | None) -> Conversion | None:
        """To the quantity of the option, or else of a TOML model, if there is one."""
        if not (quantity := self._quantity(text)):
            return None
        from refprior.scans.grids import single_point
        from refprior.scans.quantities import Conversion, check_convertible

        check_convertible(self._loaded.model)
        return Conversion(quantity, quantity.at(single_point(self.files, self.options.mass)))

    def _quantity(self, text: str | None) -> Measurand | None:
        if text is None and not any(name.lower().endswith(".toml") for name in self.files):
            return None
        from refprior.io.measurands import chosen_quantity

        return chosen_quantity(text, self.files)

    def tables(self) -> list[Table]:
        """The input as tables whose rows are analysed one by one."""
        from refprior.io.loading import read_tables

        return read_tables(self.sources(), self.options)

    def no_counts(self) -> InputError:
        """The error for a missing observation."""
        if self.files:
            return InputError(
                f"{', '.join(self.files)}: no column is named observed; add the counts, or use --asimov"
            )
        return InputError("the observed count is missing; give it with -n, as in -n 10")

    @functools.cached_property
    def options(self) -> LoadOptions:
        """How the files are read."""
        from refprior.io.loading import LoadOptions

        return LoadOptions(**self.reading)

    @functools.cached_property
    def _loaded(self) -> Loaded:
        from refprior.io.loading import read

        return read(self.sources(), self.options)

    def sources(self) -> list[Any]:
        """The files, or the typed counts as a table."""
        typed = self.observed or self.background or self.signal
        if self.files and typed:
            raise InputError(
                f"{self.files[0]!r} would be a file: give either files or -n, -b and -s. Write those without "
                "spaces, as in -n 10,3 -b 1.0+-0.2,2.5+-0.4"
            )
        if self.files:
            return list(self.files)
        if self.reading.get("predictions"):
            if self.background or self.signal or len(self.observed) > 1:
                raise InputError(
                    "--predictions gives the yields; give with it only the counts, as in -n 10,3"
                )
            return [{"observed": text.split(",")} for text in self.observed]
        if not typed:
            raise click.UsageError("give a file, or a count and its background, as in -n 10 -b 1.0+-0.2")
        from refprior.cli.counts import table_from_options

        return [table_from_options(self.observed, self.background, self.signal, self.reading.get("estimate"))]


def _assignments(ctx: click.Context, param: click.Parameter, texts: Sequence[str]) -> dict[str, str | None]:
    """NAME=VALUE pairs. The value may be left out where the option's help brackets it."""
    pairs: dict[str, str | None] = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not (value or "[" in str(param.metavar)):
            raise click.BadParameter(f"write {text!r} as {param.metavar}")
        if name in pairs:
            raise click.BadParameter(f"{name} is given twice")
        pairs[name] = value or None
    return pairs


def repeated(*names: str, metavar: str, help: str) -> Decorator:
    """An option that may be repeated. It gives a dictionary if its values are written NAME=VALUE."""
    callback = _assignments if "=" in metavar else None
    return click.option(*names, multiple=True, metavar=metavar, callback=callback, help=help)


_MEASUREMENT: dict[str, Decorator] = {
    "files": click.argument("files", nargs=-1),
    "observed": repeated("-n", "--observed", metavar="COUNTS", help="The count: 10, or 10,3 for two bins."),
    "background": repeated(
        "-b",
        "--background",
        metavar="YIELDS",
        help="The background: 3, 3+-1, 3+-20%, 3+1.5-1 or count:17x0.25, with commas between bins. "
        "Repeat it for components, named as in -b top=3+-1.",
    ),
    "signal": repeated(
        "-s", "--signal", metavar="YIELDS", help="The signal for unit strength; 1 by default."
    ),
}
_TABLES: dict[str, Decorator] = {
    "estimate": click.option(
        "--estimate",
        type=click.Choice(["mean", "mode"]),
        help="What the quoted yields are. Needed where a background's error exceeds its value.",
    ),
    "systematics": repeated(
        "--systematic",
        "systematics",
        metavar="NAME=SIZE",
        help="An error common to all bins of a table: lumi=1.7%, or jes=signal:3%,background:5%.",
    ),
    "columns": repeated(
        "--column",
        "columns",
        metavar="USE=NAME",
        help="Take a table's column under another name: signal=m500.",
    ),
    "ignore_columns": repeated(
        "--ignore-column", "ignore_columns", metavar="NAME", help="Leave a column out."
    ),
    "components": repeated(
        "--component", "components", metavar="NAME", help="A column to add to the background; no others are."
    ),
    "events_per": click.option(
        "--events-per",
        multiple=True,
        metavar="[PART=]WIDTH",
        help="The width that densities are per, or 'bin' if the values are counts.",
    ),
    "keep_rows": repeated(
        "--keep-row", "keep_rows", metavar="NAME", help="A row that looks like a total, but is a bin."
    ),
    "covariance": click.option(
        "--covariance", metavar="FILE", help="The covariance of a table's backgrounds."
    ),
    "predictions": click.option(
        "--predictions", metavar="FILE", help="Sampled predictions, as the prior on a table's yields."
    ),
}
_PATCHES: dict[str, Decorator] = {
    "patch": repeated("--patch", metavar="FILE", help="A workspace's JSON patch or patchset."),
    "patch_name": click.option("--patch-name", metavar="NAME", help="The patch to take from a patchset."),
    "mass": click.option(
        "--mass", metavar="MASS", help="The value of a datacard's $MASS, or a TOML model's mass."
    ),
    "keywords": repeated(
        "--keyword", "keywords", metavar="NAME=VALUE", help="The value of a datacard's $NAME."
    ),
}
_WORKSPACES: dict[str, Decorator] = {
    "accept_digest": click.option(
        "--accept-digest", is_flag=True, help="Use a patchset whose digest doesn't match the workspace."
    ),
    "member": click.option("--member", metavar="NAME", help="The workspace inside an archive."),
    "signal_yields": click.option(
        "--signal-yields",
        metavar="FILE",
        help="The signal of a workspace or card, as a table of yields by channel.",
    ),
    "measurement": click.option("--measurement", metavar="NAME", help="The workspace's measurement."),
    "workspace": click.option("--workspace", metavar="NAME", help="The RooWorkspace in a ROOT file."),
    "config": click.option("--config", metavar="NAME", help="The ModelConfig, pdf or HS3 analysis."),
    "data": click.option("--data", metavar="NAME", help="The data set of a RooFit model."),
    "classes": repeated(
        "--class", "classes", metavar="NAME=FORMULA", help="The formula of a private RooFit class."
    ),
}
_INTERESTS: dict[str, Decorator] = {
    "poi": repeated(
        "--poi",
        metavar="NAME",
        help="A parameter of interest, in place of the strength. Repeat it for several.",
    ),
    "scale": repeated(
        "--scale",
        metavar="PROCESS=FORMULA",
        help="Multiply processes by a formula in place of the strength: ggH=a, or 'SR*/quad=c^2'. New names "
        "in it are the parameters of interest.",
    ),
    "physics_options": click.option(
        "--PO",
        "physics_options",
        multiple=True,
        metavar="MAP",
        help="The same as Combine's multiSignalModel writes it: 'map=.*/ggH:r_ggH[1,0,10]'.",
    ),
    "coefficients": click.option(
        "--coefficients",
        metavar="FILE",
        help="The same from a table of linear, quadratic and cross coefficients by bin.",
    ),
    "range": repeated("--range", metavar="NAME=LOW,HIGH", help="A parameter's support: r=-inf,inf."),
    "null": repeated("--null", metavar="NAME=VALUE", help="The value that is tested, if not 0: kappa=1."),
}
_NUISANCES: dict[str, Decorator] = {
    "rename": repeated(
        "--rename", metavar="OLD=NEW", help="Rename a nuisance. Two of the same name are one parameter."
    ),
    "decorrelate": repeated(
        "--decorrelate", metavar="NAME[=sample]", help="Split a nuisance by channel, or by sample."
    ),
    "symmetrise": repeated(
        "--symmetrise",
        metavar="NAME",
        help="Make a nuisance's variations symmetric; 'same-side' takes all that lie on one side.",
    ),
    "prune": repeated("--prune", metavar="NAME", help="Remove a nuisance."),
    "prune_below": click.option(
        "--prune-below", metavar="SIZE", help="Remove the variations that are smaller: 0.5%."
    ),
    "freeze": repeated(
        "--freeze", metavar="NAME[=VALUE]", help="Fix a nuisance parameter; * matches any text."
    ),
    "priors": repeated(
        "--nuisance-prior", "priors", metavar="NAME=PRIOR", help="Replace a nuisance's prior: k=gamma:1+-0.3."
    ),
}
_BLINDING: dict[str, Decorator] = {
    "mask": repeated(
        "--mask",
        metavar="NAME",
        help="A channel or row to leave out of the likelihood. A fit shows its counts; see --hide.",
    ),
    "hide": repeated(
        "--hide",
        metavar="NAME",
        help="Mask a channel, and show its counts nowhere. A fit then has no signal.",
    ),
    "blind_window": click.option(
        "--blind-window", metavar="LOW,HIGH", help="A range of an unbinned model in which no event is read."
    ),
    "asimov": click.option(
        "--asimov", multiple=True, metavar="NAME=VALUE", help="Replace the data by their expectation: r=1."
    ),
    "toy": click.option(
        "--toy", multiple=True, metavar="NAME=VALUE", help="Replace the data by a toy with a signal: r=2."
    ),
    "toy_seed": click.option(
        "--toy-seed", type=click.IntRange(0), metavar="N", help="The seed of that toy; by default, --seed."
    ),
    "control_channels": repeated(
        "--control-channel",
        "control_channels",
        metavar="NAME",
        help="A control region, whose counts a blind result may use.",
    ),
}


_MODELS = _WORKSPACES | _INTERESTS | _NUISANCES | _BLINDING


def _inputs(**values: Any) -> Inputs:
    if values["toy"] and values["toy_seed"] is None:
        values["toy_seed"] = click.get_current_context().params.get("seed")
    values["mask"] += values["hide"]
    own = {name: values.pop(name) for name in (*_MEASUREMENT, "hide") if name in values}
    return Inputs(**own, reading=values)


input_options = bundled("inputs", _inputs, _MEASUREMENT | _TABLES | _PATCHES | _MODELS)
"""Gives a command ``inputs: Inputs``."""
grid_options = bundled(
    "inputs",
    _inputs,
    {"files": _MEASUREMENT["files"], "keywords": _PATCHES["keywords"]}
    | {name: option for name, option in _TABLES.items() if name != "predictions"}
    | _MODELS,
)
"""The same for a scan, which takes only files and chooses their signals itself."""
table_options = bundled(
    "inputs",
    _inputs,
    {name: _MEASUREMENT[name] for name in ("files", "observed", "background")}
    | {name: _TABLES[name] for name in ("estimate", "columns", "ignore_columns", "components", "events_per")}
    | _PATCHES
    | {name: option for name, option in _MODELS.items() if name not in ("signal_yields", "blind_window")},
)
"""The same for regions that have no signal yield."""
