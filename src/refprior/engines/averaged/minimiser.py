"""Maximum-likelihood fits of an average, by discrete profiling: each takes its best alternative."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from refprior.engines.averaged.profile import naming
from refprior.engines.protocol import LocalMinima, Minimiser
from refprior.models.averaged import AveragedModel
from refprior.numerics.arrays import Floats


class EnvelopeMinimiser:
    """A `Minimiser`. The index, and the parameters that the best alternative lacks, get equal bounds."""

    def __init__(self, model: AveragedModel, members: Sequence[Minimiser]) -> None:
        self._members, self._names, self._penalties = members, list(model.alternatives), model.penalties
        self._columns = [np.append(0, np.array(own, np.int64) + 1) for own in model.columns]
        self.bounds = np.zeros((2, 1 + len(model.nuisance_names)))
        self.bounds[1, 1] = len(members) - 1
        for member, columns in zip(members, self._columns, strict=True):
            self.bounds[:, columns] = member.bounds
        self.bounds[0, 0] = max(member.bounds[0, 0] for member in members)
        self._bests: LocalMinima | None = None
        self._rough = np.empty(0)

    def best(self, starts: Floats, held: NDArray[np.bool_], covariance: Floats) -> LocalMinima:
        if self._bests is None or not held[0]:
            self._rough, found = covariance, []
            for k, (member, columns) in enumerate(zip(self._members, self._columns, strict=True)):
                member.bounds[0, 0] = self.bounds[0, 0]
                with naming(self._names[k]):
                    own = member.best(starts[:, columns], held[columns], covariance[np.ix_(columns, columns)])
                found.append(self._whole(k, LocalMinima(*(part[:1] for part in own)), starts[0]))
            self._bests = LocalMinima(*map(np.concatenate, zip(*found, strict=True)))
            first = int(self._bests.values.argmin())
            self.bounds[:, 1:] = self._bests.points[first, 1:]
            self.bounds[:, self._columns[first]] = self._members[first].bounds
            return LocalMinima(*(part[[first]] for part in self._bests))
        return self.nearest(starts[:1], held[None], covariance)

    def nearest(self, starts: Floats, held: NDArray[np.bool_], covariance: Floats) -> LocalMinima:
        assert self._bests is not None
        bests, order = self._bests, np.argsort(self._bests.values).tolist()
        held = held & (self.bounds[0] < self.bounds[1])
        found = LocalMinima(np.full(len(starts), math.inf), np.zeros(len(starts)), starts.copy())
        for k in order:
            # An alternative whose best fit loses already needs no other.
            if not (rows := np.flatnonzero(bests.values[k] < found.values)).size:
                break
            member, columns = self._members[k], self._columns[k]
            moved = np.where(held, starts, starts + bests.points[k] - bests.points[order[0]])
            moved = np.where(self.bounds[0] < self.bounds[1], moved, bests.points[k])[np.ix_(rows, columns)]
            metric = (covariance if k == order[0] else self._rough)[np.ix_(columns, columns)]
            own = member.nearest(moved.clip(*member.bounds), held[np.ix_(rows, columns)], metric)
            own = self._whole(k, own, bests.points[order[0]])
            lower = own.values < found.values[rows]
            for whole, part in zip(found, own, strict=True):
                whole[rows[lower]] = part[lower]
        return found

    def gradients(self, points: Floats, widths: Floats) -> Floats:
        columns, gradients = self._columns[number := int(points[0, 1])], np.zeros_like(points)
        gradients[:, columns] = self._members[number].gradients(points[:, columns], widths[columns])
        return gradients

    def touches_zero(self, point: Floats) -> bool:
        return self._members[number := int(point[1])].touches_zero(point[self._columns[number]])

    def _whole(self, number: int, own: LocalMinima, others: Floats) -> LocalMinima:
        """An alternative's minima with its penalty, and with these values for parameters that it lacks."""
        points = np.tile(others, (len(own.points), 1))
        points[:, 1], points[:, self._columns[number]] = number, own.points
        return LocalMinima(own.values + self._penalties[number], own.errors, points)
