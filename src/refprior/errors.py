"""The exceptions and warnings that refprior raises."""

import contextlib
import os
from collections.abc import Iterator


class RefpriorError(Exception):
    """Base class of every error raised on purpose."""


class InputError(RefpriorError, ValueError):
    """The input is wrong or ambiguous. The message gives the place and the remedy."""


class ImproperPosteriorError(InputError):
    """The posterior has no finite integral under the chosen prior."""


class ComputationError(RefpriorError, ArithmeticError):
    """A computation did not reach its tolerance."""


class RefpriorWarning(UserWarning):
    """Base class of every warning."""


def as_own(error: Exception) -> RefpriorError:
    """An unforeseen exception as a failed computation, unless its traceback is wanted."""
    if isinstance(error, RefpriorError):
        return error
    if os.environ.get("REFPRIOR_DEBUG"):
        raise error
    return ComputationError(
        f"unexpected {type(error).__name__}: {error}. "
        "Please report this, with the output of a run with REFPRIOR_DEBUG=1"
    )


@contextlib.contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Around the import of an optional package: say what to install if it is missing."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{feature} needs the {extra!r} extra ({error}); install it from refprior's folder "
            f'with: pip install ".[{extra}]"'
        ) from None
