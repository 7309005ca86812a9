"""Options that take one value and are given several. Click would keep the last without a word."""

import copy

import click


def refuse_repeated(ctx: click.Context, args: list[str]) -> None:
    """Refuse different values for an option that takes one."""
    collecting, single = [], []
    for parameter in map(copy.copy, ctx.command.get_params(ctx)):
        collecting.append(parameter)
        if isinstance(parameter, click.Option) and not (parameter.multiple or parameter.is_flag):
            parameter.multiple = True
            single.append(parameter)
    parser = click.Command(None, params=collecting, add_help_option=False).make_parser(ctx)
    given = parser.parse_args(list(args))[0]
    for option in single:
        if len(values := list(dict.fromkeys(given.get(str(option.name), ())))) > 1:
            flag, listed = max(option.opts, key=len), " and ".join(map(repr, values))
            raise click.UsageError(
                f"{flag} takes one value, but is given {listed}; keep one, or run the command once for each",
                ctx,
            )
