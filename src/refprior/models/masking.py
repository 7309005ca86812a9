"""Leaving bins and parts out of a likelihood, while they are still predicted.

A masked model is the model of what remains, so engines and studies need know nothing of masks.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from refprior.errors import InputError
from refprior.models.gamma import as_amounts
from refprior.models.names import listed, matching
from refprior.models.priors import NuisancePrior
from refprior.models.wording import Change
from refprior.numerics.arrays import Floats


class Maskable(Protocol):
    """Masks and blind windows. Inherit from this for the answers of a model that can have neither."""

    def mask(self, *patterns: str) -> Self:
        """The model without these channels, rows of a table or parts of a combination.

        They are left out of the likelihood, the reference prior and toys, and `sample_yields` still predicts
        them. The data may hold their counts or not. Patterns take the wildcards ``*`` and ``?``.
        """
        if not (names := self.maskable_names):
            raise InputError(
                f"this {type(self).__name__} has no channels to mask; an unbinned model can be blinded in "
                "a window (--blind-window)"
            )
        chosen = {name for pattern in patterns for name in matching(pattern, names, "channel")}
        if (remaining := self.without(chosen)) is None:
            raise InputError(f"masking {listed(patterns)} leaves no data; keep at least one channel")
        return remaining

    def blind(self, low: float, high: float) -> Self:
        """The model of the sidebands around a window of the events' first axis.

        Events in the window, its ends included, are dropped unread. Yields keep their meaning for the whole
        range, `sample_yields` still predicts the window, and expected results are for the whole range.
        """
        raise InputError(
            f"a {type(self).__name__} has no events to blind in a window; name its control channels and "
            "use --blind or --asimov, or mask its signal regions"
        )

    @property
    def maskable_names(self) -> Sequence[str]:
        """What `mask` can pick, whether it is masked already or not."""
        return ()

    @property
    def masked_priors(self) -> Mapping[str, NuisancePrior]:
        """The priors of the nuisances that only masked bins have. They are not among ``nuisance_names``."""
        return {}

    @property
    def is_blinded(self) -> bool:
        """Whether it has a blind window."""
        return False

    @property
    def has_only_sidebands(self) -> bool:
        """Whether all the data that it reads are sidebands."""
        return False

    def meets(self, low: float, high: float) -> bool:
        """Whether it has events, or their bins, in this range of the first axis."""
        return False

    def without(self, names: Collection[str]) -> Self | None:
        """The model with exactly these of `maskable_names` masked as well; None if nothing remains."""
        return self

    def unmasked(self) -> Self:
        """The model with nothing masked. A blind window stays."""
        return self

    def unblinded(self) -> Self:
        """The model without its blind window. Masks stay."""
        return self

    def whole_data(self, observed: Any) -> Any:
        """The checked data, still with what is masked. Unknown counts are NaN, and unknown parts None."""
        return self.validate(observed)  # type: ignore[attr-defined]


def mask_notes(names: Sequence[str]) -> tuple[str, ...]:
    """The sentence that says what is masked, if anything is."""
    return (Change(f"Masked, and so left out of the likelihood: {listed(names, 12)}."),) if names else ()


def counts_with_masked(given: Any, name: str, masked: NDArray[np.bool_]) -> Floats:
    """One count for each bin, from as many or from those of the bins that aren't masked; NaN if unknown."""
    whole = np.full(len(masked), np.nan)
    if given is None and masked.all():
        return whole
    if isinstance(given, np.ndarray) and given.shape == masked.shape and given.dtype.kind == "f":
        unknown = masked & np.isnan(given)
        return np.where(unknown, np.nan, as_amounts(np.where(unknown, 0.0, given), name))
    counts = as_amounts(given, name).flatten()
    if counts.size == len(masked):
        return counts
    if counts.size != len(masked) - masked.sum():
        raise InputError(
            f"{name} has {counts.size} values but the model has {len(masked)}; give one for each bin"
        )
    whole[~masked] = counts
    return whole


def parts_with_masked(given: Any, masked: Sequence[bool]) -> list[Any] | None:
    """The same for the data sets of a combination's parts; None if their number fits neither form."""
    if not isinstance(given, list | tuple) or len(given) not in (len(masked), masked.count(False)):
        return None
    kept = iter(given)
    return list(given) if len(given) == len(masked) else [None if gone else next(kept) for gone in masked]
