"""The one way functions are compiled, and where the machine code is kept."""

import functools
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import numba
import platformdirs
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# Lets sums vectorise. Numba's full fastmath would also remove the checks for NaN and infinity.
_REORDER = {"reassoc", "contract", "arcp", "nsz"}


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(
    *, reorder: bool = False, inline: bool = False, allocates: bool = True
) -> Callable[[Function], Function]: ...
def kernel(
    function: Any = None, /, *, reorder: bool = False, inline: bool = False, allocates: bool = True
) -> Any:
    """Compile a function with Numba, free of the GIL, and keep the result in the user's cache.

    Import other modules' kernels by name, so that a change to them renews this one's cache.

    Parameters
    ----------
    reorder
        Allow floating-point sums to be reordered.
    inline
        Inline the function into its callers before type inference.
    allocates
        False spares a kernel that creates no array the atomic reference counts of those it is given.
    """
    if function is None:
        return functools.partial(kernel, reorder=reorder, inline=inline, allocates=allocates)
    compiled = numba.njit(
        nogil=True,
        error_model="numpy",
        no_cfunc_wrapper=True,
        _nrt=allocates,
        fastmath=_REORDER if reorder else False,
        inline="always" if inline else "never",
    )(function)
    if numba.config.DISABLE_JIT:
        return compiled
    configured = numba.config.CACHE_DIR
    root = Path(configured or platformdirs.user_cache_dir("refprior"))
    numba.config.CACHE_DIR = str(root / _source_digest(function.__module__))
    try:
        compiled.enable_caching()
    except RuntimeError:
        pass  # Nowhere to write: compile in every process.
    finally:
        numba.config.CACHE_DIR = configured
    return compiled


@functools.cache
def _source_digest(module_name: str) -> str:
    """Numba notices changes to a kernel's own file only, and would run stale code after an upgrade."""
    module = sys.modules[module_name]
    called = {v.py_func.__module__ for v in vars(module).values() if isinstance(v, _Dispatcher)}
    digest = hashlib.sha256(Path(cast(str, module.__file__)).read_bytes())
    for name in sorted(called - {module_name}):
        digest.update(_source_digest(name).encode())
    return digest.hexdigest()[:16]


_Dispatcher = numba.core.dispatcher.Dispatcher


class _CompilationNotice(event.Listener):  # type: ignore[misc]
    """Says once why the first run is slow."""

    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and str(started.data["dispatcher"].py_func.__module__).startswith("refprior."):
            self.given = True
            print("refprior: compiling for this machine; later runs reuse the result.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompilationNotice())
