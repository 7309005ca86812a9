"""The connection to a Dask cluster."""

from typing import Any

from refprior.cli.output import warn
from refprior.errors import InputError, needs_extra


def connect(address: str) -> Any:
    """A client of the scheduler at this address."""
    with needs_extra("dask", "--scheduler"):
        from distributed import Client

    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {address} ({error}); start one, and give the address it prints"
        ) from None
    if not client.nthreads():
        warn(f"the scheduler at {address} has no workers yet; the work starts when one joins")
    return client
