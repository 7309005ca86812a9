"""A command's help, with its options under headings."""

import click

from refprior.cli.repetition import refuse_repeated

_OWN = "Options"
_SECTIONS = {
    "Counts and yields, in place of FILES": "--observed --background --signal",
    "Tables and typed counts": "--each --estimate --systematic --column --ignore-column --covariance "
    "--component --events-per --keep-row --predictions --signals",
    "Workspaces": "--patchset --patch --patch-name --accept-digest --member --measurement --signal-yields",
    "RooFit models": "--workspace --config --data --class",
    "Datacards": "--mass --keyword",
    "Parameters of interest": "--poi --scale --PO --coefficients --range --null",
    "Nuisances": "--freeze --nuisance-prior --rename --decorrelate --symmetrise --prune --prune-below",
    "Blinding": "--control-channel --hide --mask --blind-window --asimov --toy --toy-seed",
    "Sampling and toys": "--tolerance --seed --workers --scheduler --ensemble --toys",
    "Theory": "--theory --normalised-to --theory-unit --quantity",
    "Figures and records": "--style --experiment --caption --energy --reaction",
    "Output": "--plot --json --help",
}
_HEADING_OF = {flag: heading for heading, flags in _SECTIONS.items() for flag in flags.split()}


class SectionedCommand(click.Command):
    """Lists the options that choose the analysis first, and then the shared ones by subject."""

    def __init__(self, command: click.Command) -> None:
        super().__init__(command.name, callback=command.callback, params=command.params, help=command.help)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            refuse_repeated(ctx, args)
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records: dict[str, list[tuple[str, str]]] = {heading: [] for heading in (_OWN, *_SECTIONS)}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                records[_HEADING_OF.get(max(parameter.opts, key=len), _OWN)].append(record)
        for heading, rows in records.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)
