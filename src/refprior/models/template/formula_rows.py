"""Formulas evaluated at rows of parameters, by the kernels of template models if they are long."""

from collections.abc import Sequence

import numpy as np

from refprior.models.formulas import Formula, Tape
from refprior.numerics.arrays import Floats

# Up to this many operations, NumPy's cost for each call is less than that of setting up the kernels.
_MOST_INTERPRETED = 40


class FormulaRows:
    """Takes values by [draw, name], and gives each formula's by [formula, draw]."""

    def __init__(self, formulas: Sequence[Formula], names: Sequence[str]) -> None:
        self._tape, self._arrays = Tape(formulas, names), None
        if len(self._tape.steps) > _MOST_INTERPRETED:
            from refprior.models.template.compiler import compile_spec
            from refprior.models.template.spec import BinScale, Channel, Sample, Spec

            sample = Sample("", np.ones(len(formulas)), [BinScale(formulas)], signal=True)
            self._tape, self._arrays = Tape((), names), compile_spec(Spec([Channel("", [sample])]), names)

    def __call__(self, values: Floats) -> Sequence[Floats] | Floats:
        if self._arrays is None:
            return self._tape(values.T)
        from refprior.models.template.kernels import yield_rows
        from refprior.models.template.layout import Column, Layout, Size, aligned_zeros

        index, reals = self._arrays
        found, layout = (
            np.empty((len(values), index[Size.BINS])),
            Layout(index, reals, np.empty((0, len(Column)))),
        )
        yield_rows(layout, np.array(values, float, order="C"), aligned_zeros(index[Size.WORK]), found)
        return found.T
