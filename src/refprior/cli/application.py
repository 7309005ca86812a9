"""The group of commands, and how their failures reach the user."""

import atexit
import errno
import gc
import io
import signal
import sys
import threading
import warnings
from typing import Any

import click

from refprior.cli import analyses, comparison, inspection, joint, plotting, publishing, scan, studies, summary
from refprior.cli.output import Failure, warn
from refprior.cli.sections import SectionedCommand
from refprior.errors import InputError, as_own

_JOBS = {
    "Get a result": "limit interval significance search bayes-factor expected joint scan",
    "Check a model and a result": "inspect fit compare bias",
    "Publish": "plot table report hepdata paper",
    "Study the method": "prior coverage replicate calibrate losses frequentist",
}


class Application(click.Group):
    """Lists the commands by job, and turns every failure into one message and an exit code."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run as the whole process."""
        # Importing Numba makes many objects and no garbage; looking for some costs a fifth of a short run.
        gc.set_threshold(500_000)
        atexit.register(gc.freeze)
        # Python's own handler would wait for compiled code and for every thread.
        if (
            signal.getsignal(signal.SIGINT) is signal.default_int_handler
            and threading.current_thread() is threading.main_thread()
        ):
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        return super().__call__(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in _JOBS.values() for name in names.split()]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for job, names in _JOBS.items():
            with formatter.section(job):
                formatter.write_dl(
                    [
                        (name.ljust(width), self.commands[name].get_short_help_str(120))
                        for name in names.split()
                    ]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: warn(str(message))
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except OSError as error:
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            if full := error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                message += "; make room and run the command again. A scan keeps the points it has written"
            raise Failure(message, bad_input=not full) from error
        except Exception as error:
            raise Failure(str(as_own(error)), isinstance(error, InputError)) from error


@click.group(
    cls=Application, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="refprior")
def main() -> None:
    """Bayesian reference analysis of searches in particle physics.

    \b
      refprior limit -n 10 -b 1.0+-0.2 -s 1.0+-0.2
      refprior search regions.csv --each
      refprior limit BkgOnly.json --patch patch.json --expected
      refprior limit card1.txt card2.txt --mass 125 --prior flat

    Run refprior COMMAND --help for a command's options. Bad input exits with 2, and a failed
    computation with 1.
    """


for _command in (
    *analyses.COMMANDS,
    joint.joint,
    scan.scan,
    *plotting.COMMANDS,
    *publishing.COMMANDS,
    summary.inspect,
    *inspection.COMMANDS,
    *studies.COMMANDS,
    *comparison.COMMANDS,
):
    main.add_command(SectionedCommand(_command))
