"""The one way functions are compiled, and where the machine code is kept."""

import contextlib
import functools
import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, overload

import numba
import platformdirs
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# Lets sums vectorise. Numba's full fastmath would also remove the checks for NaN and infinity.
_REORDER = {"reassoc", "contract", "arcp", "nsz"}
# Several installations may share one cache.
_KEPT_FOLDERS = 8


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
    package = Path(function.__code__.co_filename).parents[max(function.__module__.count(".") - 1, 0)]
    numba.config.CACHE_DIR = str(_cache_folder(root, package))
    try:
        compiled.enable_caching()
    except RuntimeError:
        pass  # Nowhere to write: compile in every process.
    finally:
        numba.config.CACHE_DIR = configured
    return compiled


@functools.cache
def _cache_folder(root: Path, package: Path) -> Path:
    """The folder for this state of a package's source. Those of states long unused are removed.

    Numba notices changes to a kernel's own file only, but builds in other files' kernels and constants.
    """
    digest = hashlib.sha256()
    for path in sorted(package.rglob("[!.]*.py"), key=str):
        digest.update(path.read_bytes() + b"\0")
    folder = root / f"refprior-{digest.hexdigest()[:16]}"
    with contextlib.suppress(OSError):  # The cache may be read-only, or another process may be tidying it.
        is_new = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        os.utime(folder)
        if is_new:
            folders = sorted(root.glob("refprior-" + "[0-9a-f]" * 16), key=lambda path: path.stat().st_mtime)
            for stale in folders[:-_KEPT_FOLDERS]:
                shutil.rmtree(stale, ignore_errors=True)
    return folder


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
