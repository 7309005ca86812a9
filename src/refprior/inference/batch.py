"""Upper limits of many separate one-bin searches at once."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from refprior.display.numbers import format_credibility, format_number
from refprior.display.report import Report, Result
from refprior.engines.counting.bins import bin_yields
from refprior.engines.select import PriorLike, as_prior
from refprior.engines.truncation import truncation_notes
from refprior.errors import InputError, RefpriorError
from refprior.inference.intervals import check_credibility
from refprior.inference.posteriors import PRIOR_TITLES, posterior
from refprior.models.counting import CountingModel
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate

# A smaller batch would not repay the time to load its kernels.
_SMALLEST_COMPILED_BATCH = 32
_ROWS_SHOWN = 30


@dataclass(frozen=True, repr=False)
class UpperLimits(Result):
    """One upper limit for each bin, as arrays of ``values`` and ``errors``. Indexing gives an `Estimate`."""

    values: Floats
    errors: Floats
    credibility: float
    prior: str
    model: CountingModel
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: int) -> Estimate:
        return Estimate(self.values[index], self.errors[index])

    def report(self) -> Report:
        rows = [(self.model.bin_name(i), format_number(self[i])) for i in range(min(len(self), _ROWS_SHOWN))]
        notes = [f"{len(self) - len(rows)} more are in .values."] if len(self) > len(rows) else []
        title = f"{format_credibility(self.credibility)} upper limits ({PRIOR_TITLES[self.prior]})"
        return Report(title, rows, notes=[*notes, *self.notes])


def upper_limits(
    model: CountingModel, observed: Any, credibility: float = 0.95, prior: PriorLike = "method1"
) -> UpperLimits:
    """Treat every bin of a counting model as a search of its own, and give its upper limit."""
    if not isinstance(model, CountingModel):
        raise InputError("only the bins of a CountingModel can be taken as separate searches")
    check_credibility(credibility)
    counts, chosen = model.validate(observed), as_prior(prior)
    if not model.means[:, 0].all():
        empty = model.bin_name(int(model.means[:, 0].argmin()))
        raise InputError(f"{empty}: signal is 0, so the count says nothing about it; give its yield")
    limits = np.full((model.bins, 2), math.nan)
    if chosen.name != "user" and model.bins >= _SMALLEST_COMPILED_BATCH and 0.5 <= credibility <= 0.9999:
        limits = _compiled_limits(bin_yields(model), counts, chosen.name, math.log1p(-credibility))
    for index in np.flatnonzero(~(limits[:, 1] < 1e-8 * limits[:, 0])).tolist():
        try:
            limit = posterior(model.only(index), counts[index], chosen).upper_limit(credibility)
        except RefpriorError as error:
            raise type(error)(f"{model.bin_name(index)}: {error}") from None
        limits[index] = limit, limit.error
    notes = truncation_notes(chosen, model.support)
    return UpperLimits(limits[:, 0], limits[:, 1], credibility, chosen.name, model, notes)


def _compiled_limits(yields: Floats, counts: Floats, prior: str, log_tail: float) -> Floats:
    from refprior.engines.counting.limits import tail_limits

    if prior != "method2":
        return tail_limits(yields, counts, prior == "flat", log_tail, True)
    from refprior.engines.counting.method2_limits import method2_limits

    # Both methods have the same tail, so Method 1 tells where the posterior ends.
    tops = tail_limits(yields, counts, False, log_tail - 22.0, False)[:, 0].copy()
    return method2_limits(yields, counts, log_tail, tops)
