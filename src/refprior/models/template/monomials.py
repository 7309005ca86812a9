"""Each bin's expected count as a sum of products of powers of the free parameters."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from refprior.models.priors import Fixed, Free
from refprior.models.template.spec import BinScale, Formula, Morph, Sample, Scale, Spec


class Monomial(NamedTuple):
    """The names and powers of a term's free factors, and whether the rest of it adds events."""

    powers: tuple[tuple[str, float], ...]
    positive: bool


class _Product(NamedTuple):
    sign: float
    powers: tuple[tuple[str, float], ...] = ()


def bin_monomials(spec: Spec) -> tuple[list[frozenset[Monomial]], list[frozenset[Monomial]]]:
    """For each bin, the distinct terms of its background and of its signal.

    A free parameter that also acts in any other way than as a power counts as a constant throughout.
    """
    reader = _Reader(spec)
    channels = [[(s.signal, reader.cells(s)) for s in channel.samples] for channel in spec.channels]
    backgrounds, signals = (
        [
            frozenset(
                reader.monomial(cells[i]) for signal, cells in samples if signal == wanted and cells[i].sign
            )
            for samples in channels
            for i in range(len(samples[0][1]))
        ]
        for wanted in (False, True)
    )
    return backgrounds, signals


class _Reader:
    def __init__(self, spec: Spec) -> None:
        self._priors = spec.parameters
        self._irregular: set[str] = set()

    def cells(self, sample: Sample) -> list[_Product]:
        signs = np.sign(np.ravel(sample.nominal))
        common, own = _Product(1.0), []
        for modifier in sample.modifiers:
            if isinstance(modifier, Scale):
                common = _times(common, self._product(modifier.factor))
            elif isinstance(modifier, BinScale):
                own.append(modifier.parameters)
            else:
                first = modifier[0]
                self._irregular.update([first] if isinstance(first, str) else filter(None, first))
                if isinstance(modifier, Morph) and not signs.all():
                    signs[(signs == 0) & (np.maximum(modifier.up, modifier.down).ravel() > 0)] = 1
        cells = [_Product(sign * common.sign, common.powers) for sign in signs.tolist()]
        for names in own:
            cells = [_times(c, self._product(n)) if n else c for c, n in zip(cells, names, strict=True)]
        return cells

    def monomial(self, product: _Product) -> Monomial:
        powers: dict[str, float] = defaultdict(float)
        for name, power in product.powers:
            powers[name] += power * (name not in self._irregular)
        return Monomial(tuple(sorted(item for item in powers.items() if item[1])), product.sign > 0)

    def _product(self, term: Formula | str | float) -> _Product:
        match term:
            case str():
                prior = self._priors[term]
                if isinstance(prior, Fixed):
                    return self._product(prior.value)
                return _Product(1.0, ((term, 1.0),) if isinstance(prior, Free) else ())
            case Formula("*", (first, second)):
                return _times(self._product(first), self._product(second))
            case Formula("/", (first, second)):
                return _times(self._product(first), _raised(self._product(second), -1.0))
            case Formula("pow", (first, float() | int() as power)):
                return _raised(self._product(first), power)
            case Formula("sqrt" | "abs" as operation, (first,)):
                base = self._product(first)
                return _raised(base._replace(sign=abs(base.sign)), 0.5 if operation == "sqrt" else 1.0)
            case Formula(_, arguments):
                self._irregular.update(name for each in arguments for name, _ in self._product(each).powers)
                return _Product(1.0)
        return _Product(math.copysign(1.0, term) if term else 0.0)


def _times(first: _Product, second: _Product) -> _Product:
    return _Product(first.sign * second.sign, first.powers + second.powers)


def _raised(base: _Product, exponent: float) -> _Product:
    sign = base.sign if exponent % 2 else abs(base.sign)
    return _Product(sign, tuple((name, power * exponent) for name, power in base.powers))
