"""Upper limits of many separate one-bin searches at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from refprior.display.numbers import format_credibility, format_number
from refprior.display.report import Report, Result
from refprior.engines.protocol import PRIOR_TITLES
from refprior.engines.select import PriorLike, as_model, as_prior, exact_counts_of
from refprior.engines.truncation import truncation_notes
from refprior.errors import InputError, RefpriorError
from refprior.inference.intervals import check_credibility
from refprior.inference.posteriors import posterior
from refprior.models.protocol import Bins, Model
from refprior.numerics.arrays import Floats
from refprior.numerics.estimate import Estimate

_ROWS_SHOWN = 30


@dataclass(frozen=True, repr=False)
class UpperLimits(Result):
    """One upper limit for each bin, as arrays of ``values`` and ``errors``. Indexing gives an `Estimate`."""

    values: Floats
    errors: Floats
    credibility: float
    prior: str
    model: Bins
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
    model: Model, observed: Any, credibility: float = 0.95, prior: PriorLike = "method1"
) -> UpperLimits:
    """Treat every bin of a counting model as a search of its own, and give its upper limit."""
    binned, exact = as_model(model).as_bins(), exact_counts_of(model)
    if binned is None or exact is None:
        raise InputError("only the bins of a CountingModel can be taken as separate searches")
    check_credibility(credibility)
    counts, chosen = model.validate(observed), as_prior(prior)
    if not exact.means[:, 0].all():
        empty = binned.bin_name(int(exact.means[:, 0].argmin()))
        raise InputError(f"{empty}: signal is 0, so the count says nothing about it; give its yield")
    limits = exact.separate_limits(counts, chosen, credibility)
    for index in np.flatnonzero(~(limits[:, 1] < 1e-8 * limits[:, 0])).tolist():
        try:
            limit = posterior(exact.only(index).model, counts[index], chosen).upper_limit(credibility)
        except RefpriorError as error:
            raise type(error)(f"{binned.bin_name(index)}: {error}") from None
        limits[index] = limit, limit.error
    notes = truncation_notes(chosen, model.support)
    return UpperLimits(limits[:, 0], limits[:, 1], credibility, chosen.name, binned, notes)
