"""The exceptions and warnings that refprior raises."""

import os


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
