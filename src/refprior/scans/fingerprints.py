"""Digests of models, data and settings, which decide whether a stored result still holds.

They must change whenever a result could, so they take in the code of the user's functions and what that
code refers to. Where that can't be done there is no digest, and the result is computed again.
"""

import functools
import hashlib
import pickle
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
# Cached and compiled functions stand for the Python function inside. Other wrappers may hold values.
_CACHED, _COMPILERS = type(functools.cache(int)), ("numba", "jax", "jaxlib")


def fingerprint(*values: Any) -> str | None:
    """A digest that is the same in every process for equal values."""
    digest = hashlib.sha256()
    try:
        _Describer(types.SimpleNamespace(write=digest.update)).dump(values)
    except Exception:
        return None
    return digest.hexdigest()


class _Describer(pickle.Pickler):
    """Walks any object as pickle does. The bytes are only hashed."""

    def __init__(self, sink: Any) -> None:
        super().__init__(sink, protocol=4)
        self.fast = True  # Equal objects then give the same bytes, shared or not.
        self._seen: dict[int, Any] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.random.RandomState | np.random.Generator):
            return tuple, ()  # SciPy's distributions hold the global one, which we never draw from.
        if isinstance(value, types.ModuleType):
            return tuple, (value.__name__,)
        if isinstance(value, types.MappingProxyType):
            return tuple, (dict(value),)
        if isinstance(value, property | staticmethod | classmethod):
            return tuple, (value.fget if isinstance(value, property) else value.__func__,)
        if isinstance(value, types.CodeType):
            constants = [sorted(map(repr, c)) if isinstance(c, frozenset) else c for c in value.co_consts]
            return tuple, (value.co_code, value.co_names, constants)
        if isinstance(value, types.FunctionType) or (isinstance(value, type) and _is_users(value.__module__)):
            if id(value) in self._seen:
                return tuple, (value.__name__,)
            self._seen[id(value)] = value
            return tuple, (value.__name__, *_parts(value))
        package = str(type(value).__module__).partition(".")[0]
        if isinstance(value, _CACHED) or (package in _COMPILERS and hasattr(value, "__wrapped__")):
            return tuple, (value.__wrapped__,)
        if package == "scipy" and hasattr(value, "_method_cache"):
            # Its random variables fill caches as they are used.
            return tuple, (type(value), {k: v for k, v in vars(value).items() if not k.endswith("_cache")})
        return NotImplemented


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, type):
        yield value.__bases__
        members = sorted(vars(value).items())  # Sending a class to a worker changes their order.
        yield {
            n: m for n, m in members if isinstance(m, types.FunctionType) or not n.startswith(("__", "_abc"))
        }
        return
    yield value.__defaults__, value.__kwdefaults__, [cell.cell_contents for cell in value.__closure__ or ()]
    yield value.__code__
    if _is_users(value.__module__):
        names = sorted(set(_names_in(value.__code__)))
        yield vars(value)
        spaces = [value.__globals__]
        for space in spaces:
            used = {name: space[name] for name in names if name in space}
            yield used
            modules = (m for m in used.values() if isinstance(m, types.ModuleType) and _is_users(m.__name__))
            spaces += [vars(m) for m in modules if not any(vars(m) is known for known in spaces)]


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _is_users(module: str | None) -> bool:
    """Whether a module is the user's own, rather than an installed library or this one."""
    if module is None or module == "__main__" or module not in sys.modules:
        return True
    file = getattr(sys.modules[module], "__file__", None)
    return (
        file is not None and module.partition(".")[0] != "refprior" and not file.startswith(_LIBRARY_FOLDERS)
    )
