"""The background-only test by brute force: fits on grids or by EM, and sums over the counts."""

import functools

import numpy as np
from scipy import special, stats

# Roots this close may be ties, to the code or to these fits.
_TIE = 2e-3


def _misfit(counts, means):
    return means - counts + special.xlogy(counts, counts) - special.xlogy(counts, means)


def _z(p):
    return float(-special.ndtri(p))


def bin_profile(parts, counts, strengths):
    """−ln L of a table's bin by [count, strength]. ``parts`` holds (mean, sd), the signal's first."""
    counts, factors = np.asarray(counts, float)[:, None], [strengths, *[1.0] * (len(parts) - 1)]
    yields = [mean + 0 * counts * strengths for mean, _ in parts]
    uncertain = [(k, (mean / sd) ** 2, mean) for k, (mean, sd) in enumerate(parts) if sd]
    total = previous = sum(map(np.multiply, factors, yields))
    # Expectation–maximisation: share the events out, and update each gamma measurement with its share.
    for _ in range(5000):
        for k, shape, mean in uncertain:
            yields[k] = (shape + counts * factors[k] * yields[k] / total) / (shape / mean + factors[k])
        previous, total = total, sum(map(np.multiply, factors, yields))
        if np.allclose(total, previous, rtol=1e-7, atol=0):
            break
    return _misfit(counts, total) + sum(
        _misfit(shape, shape * yields[k] / mean) for k, shape, mean in uncertain
    )


def table_roots(bins, counts, strengths):
    """√q0 for every combination of the bins' counts. The strengths start at zero."""
    profiles = [bin_profile(parts, own, strengths) for parts, own in zip(bins, counts, strict=True)]
    values = (functools.reduce(np.add.outer, [p[:, k] for p in profiles]) for k in range(len(strengths)))
    null = next(values)
    return np.sqrt(2 * (null - functools.reduce(np.minimum, values, null)))


def table_test(bins, observed, pmfs, strengths):
    """The root, and the range of Z_PP that ties and the counts beyond ``pmfs`` leave."""
    roots = table_roots(bins, [np.arange(len(pmf)) for pmf in pmfs], strengths)
    chances, root = functools.reduce(np.multiply.outer, pmfs), roots[tuple(observed)]
    lost = 1 - chances.sum()
    # Data that favour no signal are less like one than all that do.
    least = chances[roots >= max(root, 0.03)].sum()
    most = chances[roots >= root - _TIE * max(root, 1)].sum() + lost * (lost > 1e-13) if root > 0.03 else 1.0
    return float(root), (_z(min(most, 1.0)), _z(least))


def region_root(counts, backgrounds, costs):
    """√q0 of one signal bin, given what the rest of the likelihood charges for each of its backgrounds."""
    counts = np.asarray(counts, float)[..., None]
    misfits = backgrounds - counts * np.log(backgrounds) + (special.xlogy(counts, counts) - counts)
    return np.sqrt(
        2 * ((costs + misfits).min(axis=-1) - (costs + misfits * (backgrounds > counts)).min(axis=-1))
    )


def region_test(root, toys):
    """Z_PP of one signal bin and its error. The sum over that bin's count is exact.

    Each toy is a true background, and then `region_root`'s last two arguments for its own control counts.
    """
    tails = []
    for truth, *profile in toys:
        # With several modes the root need not rise with the count.
        counts = np.arange(max(int(truth - 6 * truth**0.5), 0), truth + 9 * truth**0.5 + 10)
        chances = np.exp(counts * np.log(truth) - truth - special.gammaln(counts + 1))
        tails.append(chances @ (region_root(counts, *profile) >= root))
    z = _z(np.mean(tails))
    return z, stats.sem(tails) / stats.norm.pdf(z)


def held_test(observed, means, rng, toys=200):
    """The root, Z_PP and its error with free parameters. ``means`` is by [point, bin], signal bin first."""

    def costs(controls):
        return _misfit(np.asarray(controls), means[:, 1:]).sum(axis=1)

    means = means[costs(observed[1:]) < 25]
    root = region_root(observed[0], means[:, 0], costs(observed[1:]))
    truth = means[_misfit(np.asarray(observed), means).sum(axis=1).argmin()]
    return root, *region_test(
        root, ((truth[0], means[:, 0], costs(rng.poisson(truth[1:]))) for _ in range(toys))
    )


def event_roots(densities, owners, toys, backgrounds, costs):
    """√q0 of many experiments' events, by EM at each of some shapes, which have these constraint terms.

    ``densities`` gives each shape's values by [component, event], the signal's first. ``backgrounds`` holds
    their (mean, gamma shape).
    """
    means, shapes = np.minimum(np.transpose(backgrounds), 1e12)[:, :, None]

    def least(density, signal):
        yields = np.vstack([np.full(toys, signal), means + np.zeros(toys)])
        for _ in range(150 if signal else 40):
            rates = yields[:, owners] * density
            shares = np.array([np.bincount(owners, row, toys) for row in rates / rates.sum(axis=0)])
            yields = np.vstack([shares[0], (shapes + shares[1:]) / (shapes / means + 1)])
        logs = np.bincount(owners, np.log((yields[:, owners] * density).sum(axis=0)), toys)
        steps = yields[1:] / means - 1
        return yields.sum(axis=0) - logs + (shapes * (steps - np.log1p(steps))).sum(axis=0)

    values = [
        [least(d, signal) + cost for signal in (0.0, 3.0)] for d, cost in zip(densities, costs, strict=True)
    ]
    null, best = np.min(values, axis=0)
    return np.sqrt(2 * np.maximum(null - best, 0))


def binomial_z(on, off, share):
    """Z_PP of a signal region and a control region with one free normalisation."""
    return stats.norm.isf(stats.binom.sf(np.asarray(on) - 1, np.add(on, off), share))


def assert_between(z, ends, largest_error=0.06):
    assert abs(z - np.clip(z, *ends)) < 4 * z.error < 4 * largest_error
