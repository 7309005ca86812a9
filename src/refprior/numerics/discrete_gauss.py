"""Gauss rules for a set of weighted points: a few nodes that give nearly the same sum of any smooth function.

A rule of n nodes keeps the sums of all polynomials below degree 2n, and its weights are positive. Stieltjes'
procedure gives the recurrence of the points' orthogonal polynomials, and the eigenvectors of its matrix give
the rule (Gautschi, SIAM J. Sci. Stat. Comput. 3, 289, 1982; Golub and Welsch, Math. Comp. 23, 221, 1969).
"""

import numpy as np

from refprior.numerics.arrays import Floats


def gauss_rules(points: Floats, weights: Floats, starts: Floats, order: int) -> tuple[Floats, Floats]:
    """Nodes and weights, with a rule for each panel that holds over twice ``order`` distinct points.

    The other points stay as they are. ``starts`` holds the panels' lower ends, and weights are positive.
    """
    points, places = np.unique(points, return_inverse=True)
    weights, panels = np.bincount(places, weights).astype(float), np.searchsorted(starts, points, "right")
    crowded = (np.bincount(panels) > 2 * order)[panels]
    if not crowded.any():
        return points, weights
    firsts = np.flatnonzero(np.diff(panels[crowded], prepend=-1))
    nodes, shares = _rules(points[crowded], weights[crowded], firsts, order)
    return np.append(points[~crowded], nodes), np.append(weights[~crowded], shares)


def _rules(points: Floats, weights: Floats, firsts: np.ndarray, order: int) -> tuple[Floats, Floats]:
    """By [panel, node], from sorted points and the index of each panel's first."""
    sizes, totals = np.diff(firsts, append=len(points)), np.add.reduceat(weights, firsts)
    low, width = points[firsts], points[firsts + sizes - 1] - points[firsts]
    places = (points - low.repeat(sizes)) / width.repeat(sizes)
    # The orthonormal polynomials at the points, times the roots of the weights.
    previous, current = np.zeros(len(points)), np.sqrt(weights / totals.repeat(sizes))
    matrices, norms = np.zeros((len(firsts), order, order)), np.zeros(len(firsts))
    for degree in range(order):
        following = places * current - norms.repeat(sizes) * previous
        matrices[:, degree, degree] = means = np.add.reduceat(following * current, firsts)
        if degree + 1 < order:
            following -= means.repeat(sizes) * current
            matrices[:, degree + 1, degree] = norms = np.sqrt(np.add.reduceat(following**2, firsts))
            previous, current = current, following / (norms + 1e-300).repeat(sizes)
    roots, vectors = np.linalg.eigh(matrices)
    return low[:, None] + width[:, None] * roots.clip(0, 1), totals[:, None] * vectors[:, 0] ** 2
