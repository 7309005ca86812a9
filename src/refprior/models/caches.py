"""Copies and pickles that leave cached values behind."""

import functools
from typing import Any


class Uncached:
    """Use doesn't change its pickle, by which a scan recognises a model; and a copy computes afresh."""

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), functools.cached_property)
        }
