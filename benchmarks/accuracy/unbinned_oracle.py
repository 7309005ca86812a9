"""Posteriors, losses and p-values of `unbinned_models`, by brute force on even grids and by plain toys."""

import itertools
import math
import sys
from pathlib import Path

import numpy as np
from scipy import interpolate, optimize, special

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from profile_ratio import event_roots


def _spline(x, y):
    spline = interpolate.make_interp_spline(x, y, k=5)
    return interpolate.PPoly.from_spline(spline) if np.ndim(y) == 1 else spline


def _log_gamma(logs, mean, shape):
    """The density of a gamma variable's logarithm, up to a constant."""
    return shape * (logs - math.log(mean) - np.expm1(logs - math.log(mean)))


def nuisance_grid(case, fineness):
    """The shape nuisances' values by name, as columns, and the logarithms of their weights."""
    axes, first = [], case.categories[0]
    signal = math.sqrt(case.signal_events + 4)
    for name, prior in case.priors.items():
        resolution = {
            "mass": 0.8 * first.known["width"] / signal,
            "width": 0.7 / signal,
            "slope": 3.4 / np.ptp(first.ranges) / math.sqrt(len(case.events[0]) + 1),
        }[name]
        low, high = prior.ppf([1e-9, 1 - 1e-9])
        if name == "width":
            step = min(resolution, prior.std() / prior.mean()) / fineness
            values = np.exp(np.arange(math.log(low), math.log(high), step))
            axes.append((values, prior.logpdf(values) + np.log(values)))
        elif prior.dist.name == "uniform":
            roots, weights = special.roots_legendre(int(20 + 1.3 * fineness * (high - low) / resolution))
            axes.append((low + (high - low) * (1 + roots) / 2, np.log(weights)))
        else:
            values = np.arange(low, high, min(resolution, prior.std()) / fineness)
            axes.append((values, prior.logpdf(values)))
    columns = [grid.reshape(-1, 1) for grid in np.meshgrid(*(values for values, _ in axes), indexing="ij")]
    logs = np.array([sum(row) for row in itertools.product(*(logs for _, logs in axes))], float)
    return dict(zip(case.priors, columns, strict=True)), logs


def _yield_grid(mean, shape, count, fineness):
    """A background's logarithms, wherever up to this many events can put it, and their log weights."""
    if shape == math.inf:
        return np.log([mean]), np.zeros(1)
    low = special.gammaincinv(shape, 1e-11) / (shape / mean + 1)
    high = special.gammainccinv(shape + count, 1e-13) / (shape / mean + 1)
    logs = np.arange(math.log(low), math.log(high), min(0.35, 0.8 / math.sqrt(shape + count)) / fineness)
    return logs, _log_gamma(logs, mean, shape)


class _Tables:
    """One category's likelihood and information, on a grid of its signal and its backgrounds."""

    def __init__(self, category, events, given, signals, fineness, informed):
        self.category, self.count, self.signals, self.fineness = category, len(events), signals, fineness
        self.informed, self.precise = informed, not given and len(category.means) == 2
        self.at_events = [np.atleast_2d(d) for d in category.densities(events, given)]
        points, self.widths = category.rule(
            given, int(fineness * (400 if self.precise else 40 if given else 100))
        )
        self.at_points = [np.atleast_2d(d) for d in category.densities(points, given)]
        # The likelihood is smooth in the signal's logarithm, so that fewer nodes carry it.
        nodes = [signals[0]]
        while nodes[-1] < signals[-1]:
            step = min(0.12 * max(1, -nodes[-1] - 5) ** 0.7, max(0.6 * math.exp(-nodes[-1] / 2), 0.025))
            nodes.append(nodes[-1] + step * (2.5 if given else 1) / fineness)
        self.nodes = np.array(nodes)

    def _ratios(self, bump, ratios):
        """ln Π(ratio × signal + background) and ln ∫ signal² / (that sum), by [ratio, shape node]."""
        (signal, background), (peak, below) = (
            (d[0], d[1] + (bump * d[2] if bump else 0)) for d in (self.at_events, self.at_points)
        )
        logs, informations, squares = [], [], peak**2 * self.widths
        for part in np.array_split(
            np.exp(ratios)[:, None, None],
            min(len(ratios), 1 + len(ratios) * (signal.size + peak.size) // 50_000),
        ):
            logs.append(np.log(part * signal + background).sum(axis=2))
            informations.append(
                (squares / (part * peak + below)).sum(axis=2) if self.informed else np.ones_like(logs[-1])
            )
        return np.vstack(logs), np.log(np.vstack(informations) + 1e-300)

    def _mixtures(self):
        """For each ratio of the bump to the slope: the logarithms of the slope's yield, and their weights."""
        means, shapes = self.category.means[1:], self.category.shapes[1:]
        grids = [_yield_grid(*pair, self.count, self.fineness) for pair in zip(means, shapes, strict=True)]
        logs, weights = grids[0]
        if len(grids) == 1:
            yield 0.0, logs, weights
        elif shapes[1] == math.inf:
            yield from ((means[1] / math.exp(logs[k]), logs[[k]], weights[[k]]) for k in range(len(logs)))
        else:
            others = grids[1][0]
            step = math.hypot(logs[1] - logs[0], others[1] - others[0]) * 0.8
            for ratio in np.arange(others[0] - logs[-1], others[-1] - logs[0], step):
                if (inside := (logs + ratio >= others[0]) & (logs + ratio <= others[-1])).any():
                    yield (
                        math.exp(ratio),
                        logs[inside],
                        weights[inside] + _log_gamma(logs[inside] + ratio, means[1], shapes[1]),
                    )

    def slices(self, signals, node_weights=None):
        """ln(prior × likelihood) and ln(signal² × information) by [signal, background].

        The shape nuisances are summed with the weights; without, there is a slice for each of their nodes.
        """
        for bump, logs, weights in self._mixtures():
            ratios, step = signals[:, None] - logs, (0.12 if self.precise else 0.5) / self.fineness
            nodes = np.arange(ratios.min() - step, ratios.max() + 6 * step, step)
            products, informations = self._ratios(bump, nodes)
            if node_weights is not None and len(node_weights) > 1:
                fine = np.arange(nodes[0], nodes[-1], 0.125)
                terms, roots = (
                    _spline(nodes, products)(fine) + node_weights,
                    _spline(nodes, informations)(fine) / 2,
                )
                nodes, products = fine, special.logsumexp(terms, axis=1, keepdims=True)
                informations = 2 * special.logsumexp(terms - products + roots, axis=1, keepdims=True)
            common = weights + self.count * logs - (1 + bump) * np.exp(logs) - np.exp(signals)[:, None]
            own = (
                2 * signals[:, None] - logs + _spline(nodes, informations[:, 0])(ratios)
                if self.informed
                else 0
            )
            for column in products.T:
                yield common + _spline(nodes, column)(ratios), own

    def summed(self, slices):
        """ln Σ prior × likelihood (× signal × √information) at every signal."""
        sums = special.logsumexp(np.hstack([heights + logs / 2 for heights, logs in slices]), axis=1)
        return _spline(self.nodes, sums + np.exp(self.nodes))(self.signals) - np.exp(self.signals)


def _convolution(category, signals, strengths, likelihood):
    """ln of the likelihood's mean over the signal yield's prior, and the signal's posterior, by strength."""
    mean, shape = category.means[0], category.shapes[0]
    if shape == math.inf:
        return _spline(signals, likelihood)(np.minimum(strengths + math.log(mean), signals[-1])), None
    terms = _log_gamma(signals - strengths[:, None], mean, shape) + likelihood
    top = terms.max(axis=1, keepdims=True)
    terms = np.exp(terms - top)
    return top[:, 0] + np.log(terms.sum(axis=1)), terms / terms.sum(axis=1, keepdims=True)


def _information_masses(table, nodes):
    """The distribution of ln(signal² × information) on even nodes, by signal; and the likelihood."""
    ((heights, logs),) = table.slices(table.signals)
    likelihood = special.logsumexp(heights, axis=1)
    places = (np.clip(logs, nodes[2], nodes[-4]) - nodes[0]) / (nodes[1] - nodes[0])
    masses, offsets = np.zeros((len(heights), len(nodes))), np.arange(-2, 4)
    for k in offsets:
        shares = np.prod([(places % 1 - j) / (k - j) for j in offsets if j != k], axis=0)
        where = np.arange(len(heights))[:, None], places.astype(int) + k
        np.add.at(masses, where, shares * np.exp(heights - likelihood[:, None]))
    return likelihood, masses


def log_posterior(case, fineness=1.0):
    """Even logarithms of the strength, and the logarithm of the density of that logarithm."""
    given, node_weights = nuisance_grid(case, fineness)
    informed, tables = case.prior == "method1", []
    units = [category.means[0] for category in case.categories]
    count, depth = sum(map(len, case.events)), 14 if given else 24
    width = 1 / math.sqrt(3 * case.signal_events + 0.01 * count + 30)
    shape = sum(category.shapes[0] for category in case.categories)
    beyond = min(40, depth / (shape - (case.prior == "flat"))) if shape < math.inf else 0
    top = math.log(count + 12 * math.sqrt(count) + 70)
    strengths = np.arange(-depth, top + beyond + 1, width / (1 if given else 3) / fineness) - math.log(
        sum(units)
    )
    for category, events in zip(case.categories, case.events, strict=True):
        shape = category.shapes[0]
        step = min(0.8 / math.sqrt(shape + width**-2) if shape < math.inf else 1, width)
        below = 2 + min(30, 20 / shape + 7 / math.sqrt(shape))
        signals = np.arange(-depth - below, top + 2 + math.log1p(10 / shape), step / fineness)
        tables.append(_Tables(category, events, given, signals, fineness, informed))
    if len(tables) == 1:
        (table,) = tables
        sums = table.summed(table.slices(table.nodes, node_weights))
        logs = _convolution(table.category, table.signals, strengths, sums)[0]
    elif informed:
        nodes, logs, masses = np.arange(-2 * depth - 30, top + 6, 0.2), 0, []
        for table in tables:
            likelihood, own = _information_masses(table, nodes)
            mean, shares = _convolution(table.category, table.signals, strengths, likelihood)
            known = np.minimum(strengths + math.log(table.category.means[0]), table.signals[-1])
            logs = logs + mean
            masses.append(_spline(table.signals, own)(known) if shares is None else shares @ own)
        logs += np.log(((masses[0] @ np.exp(np.logaddexp.outer(nodes, nodes) / 2)) * masses[1]).sum(axis=1))
    else:
        logs = node_weights[:, None]
        for table in tables:
            sums = [table.summed([pair]) for pair in table.slices(table.nodes)]
            logs = logs + np.array(
                [_convolution(table.category, table.signals, strengths, s)[0] for s in sums]
            )
        logs = special.logsumexp(logs, axis=0)
    if not informed:
        logs = logs + strengths + (0 if case.prior == "flat" else case.prior.logpdf(np.exp(strengths)))
    kept = slice(0, np.flatnonzero(logs > logs.max() - 150)[-1] + 1)
    return strengths[kept], logs[kept]


class Posterior:
    """A tabulated density of the strength's logarithm."""

    def __init__(self, nodes, logs):
        self.points = np.linspace(nodes[0], nodes[-1], 12 * len(nodes))
        self.logs = _spline(nodes, logs - logs.max())(self.points)
        values = np.exp(self.logs)
        # Beyond the ends the density goes on as a power.
        slopes = np.abs(np.diff(self.logs)[[0, -1]]) / (self.points[1] - self.points[0])
        below, above = values[[0, -1]] / slopes
        self._areas = [
            _spline(self.points, values).antiderivative(),
            _spline(-self.points[::-1], values[::-1]).antiderivative(),
        ]
        self._ends, self._total = (below, above), below + above + self._areas[0](self.points[-1])
        self.weights = values / self._total * (self.points[1] - self.points[0])

    def tail(self, point, side):
        """The probability below a logarithm of the strength, or for side 1 above it."""
        return (self._ends[side] + self._areas[side](-point if side else point)) / self._total

    def quantile(self, probability):
        """The strength with this probability below it."""
        ends = self.points[[0, -1]]
        if not self.tail(ends[0], 0) < probability < self.tail(ends[1], 0):
            return math.exp(ends[int(probability > 0.5)])
        return math.exp(optimize.brentq(lambda u: self.tail(u, 0) - probability, *ends, xtol=1e-13))

    def _crossing(self, curve, level, index):
        if not 0 < index < len(self.points):
            return self.points[-1 if index else 0]
        return optimize.brentq(lambda u: curve(u) - level, *self.points[[index - 1, index]], xtol=1e-13)

    def z_beyond(self, heights, level):
        """The significance of the probability outside the peak's stretch above this level."""
        curve, lower = _spline(self.points, heights), np.flatnonzero(heights <= level)
        before, after = lower[lower < heights.argmax()], lower[lower > heights.argmax()]
        below = self.tail(self._crossing(curve, level, before[-1] + 1), 0) if before.size else 0
        return -special.ndtri(below + self.tail(self._crossing(curve, level, after[0]), 1))

    def region(self, heights, credibility):
        """The ends of the region of greatest heights; None if it has several pieces."""
        curve = _spline(self.points, heights)

        def at(level):
            inside = np.flatnonzero(heights > level)
            low, high = (self._crossing(curve, level, k) for k in (inside[0], inside[-1] + 1))
            ends = math.exp(low) * (inside[0] > 0), math.exp(high)
            held = 1 - self.tail(low, 0) * (inside[0] > 0) - self.tail(high, 1)
            return held, ends if np.ptp(inside) < len(inside) else None

        return at(
            optimize.brentq(lambda h: at(h)[0] - credibility, heights.min() + 1e-9, heights.max() - 1e-9)
        )[1]


class Divergence:
    """KL(strength ‖ other) at the other's best nuisances, from a grid of starting points."""

    def __init__(self, case):
        self.case, centre = case, {name: prior.mean() for name, prior in case.priors.items()}
        self.rules = []
        for category in case.categories:
            spread = 3 * case.priors["mass"].std() if "mass" in case.priors else 0
            size = int(100 + 60 * spread / category.known["width"]) * (1 if case.priors else 3)
            x, widths = category.rule({"width": max(spread, category.known["width"])}, size)
            self.rules.append((x, widths, np.array(category.densities(x, centre)) * widths))
        self.shapes = np.concatenate([category.shapes for category in case.categories])
        self.free = np.isfinite(self.shapes)
        self.moments = {name: (prior.mean(), prior.std()) for name, prior in case.priors.items()}

    @np.errstate(all="ignore")
    def _values(self, points, strength, other):
        """For rows of deviates: first the uncertain yields', then the shapes'."""
        logs = np.zeros((len(points), len(self.free)))
        logs[:, self.free] = points[:, : self.free.sum()] / np.sqrt(self.shapes[self.free])
        total, given = (np.expm1(logs) - logs)[:, self.free] @ self.shapes[self.free], {}
        for (name, (mean, sd)), z in zip(self.moments.items(), points.T[self.free.sum() :], strict=True):
            given[name] = (mean * np.exp(z * sd / mean) if name == "width" else mean + sd * z)[:, None]
            total += (
                (np.expm1(z * sd / mean) - z * sd / mean) * (mean / sd) ** 2 if name == "width" else z**2 / 2
            )
        factors = iter(np.exp(logs).T)
        for category, (x, widths, cells) in zip(self.case.categories, self.rules, strict=True):
            truth = category.means[1:] @ cells[1:] + strength * category.means[0] * cells[0]
            pairs = zip(
                category.means * [other, 1, 1][: len(cells)], category.densities(x, given), strict=True
            )
            fitted = sum(mean * next(factors)[:, None] * density for mean, density in pairs) * widths
            excess = np.maximum((truth - fitted) / fitted, -1 + 1e-16)
            total += (special.xlog1py(truth, excess) - (truth - fitted)).sum(axis=1)
        return np.nan_to_num(total, nan=1e30, posinf=1e30)

    def __call__(self, strength, other):
        size = self.free.sum() + len(self.moments)
        unit = self._values(np.zeros((1, size)), strength, other)[0]
        if not size or unit == 0:
            return unit
        steps = np.vstack([np.zeros(size), 1e-5 * np.eye(size), -1e-5 * np.eye(size)])

        def objective(point):
            values = self._values(point * min(1, unit) ** 0.5 + steps, strength, other) / min(1, unit)
            return values[0], (values[1 : size + 1] - values[size + 1 :]) / 2e-5 * min(1, unit) ** 0.5

        def descend(start):
            return optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-9})

        best = descend(np.zeros(size))
        if "mass" in self.moments and unit > 1:
            line = np.tile(best.x, (81, 1))
            line[:, self.free.sum() + list(self.moments).index("mass")] = np.linspace(-8, 8, 81)
            values = self._values(line, strength, other)
            for k in np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] < values[2:])) + 1:
                if np.abs(line[k] - best.x).max() > 0.3 and values[k] < 3 * best.fun:
                    best = min(best, descend(line[k]), key=lambda found: found.fun)
        return best.fun * min(1, unit)


def _loss_nodes(posterior, size):
    low, middle, high = (math.log(posterior.quantile(p)) for p in (1e-4, 0.5, 1 - 1e-8))
    return middle + np.sinh(np.linspace(*np.arcsinh([min(low - middle, -6), high - middle]), size))


def brc(posterior, divergence, size=17):
    """The posterior mean of the smaller divergence from no signal, and its error."""
    nodes = _loss_nodes(posterior, size if divergence.free.any() or divergence.moments else 121)
    logs = np.log([[divergence(s, 0), divergence(0, s)] for s in np.exp(nodes)])
    inside = np.clip(posterior.points, *nodes[[0, -1]])
    fine, coarse = (
        posterior.weights @ np.exp(interpolate.make_interp_spline(nodes, logs, k)(inside).min(axis=1))
        for k in (5, 3)
    )
    # The minimum's kink lies between the posterior's points, so every other point shows its effect.
    halved = 2 * posterior.weights[::2] @ np.exp(_spline(nodes, logs)(inside[::2]).min(axis=1))
    return fine, 2 * abs(fine - coarse) + abs(fine - halved) + 1e-6 * fine


def expected_loss(posterior, divergence, size):
    """The posterior expected intrinsic loss at each of the posterior's points."""
    nodes = _loss_nodes(posterior, size)
    others = nodes + 0.01

    def gaps(first, second):
        return np.square(np.subtract.outer(np.exp(first), np.exp(second)))

    values = np.array([[divergence(a, b) for b in np.exp(others)] for a in np.exp(nodes)])
    ratios = interpolate.RectBivariateSpline(nodes, others, np.log(values / gaps(nodes, others)), kx=5, ky=5)
    points, proxies = posterior.points[::3], np.linspace(*posterior.points[[0, -1]], 1500)
    losses = np.minimum(ratios(points, proxies), ratios(proxies, points).T)
    means = 3 * posterior.weights[::3] @ (np.exp(losses) * gaps(points, proxies))
    return _spline(proxies, means)(posterior.points)


def _roots(case, datasets):
    """√q0 of one category with at most one shape nuisance, which is scanned."""
    (category,), events = case.categories, np.concatenate(datasets)
    owners, points, costs = np.repeat(np.arange(len(datasets)), list(map(len, datasets))), [{}], [0.0]
    for name, prior in case.priors.items():
        flat = prior.dist.name == "uniform"
        size = np.ptp(prior.support()) / category.known["width"] * 4 if flat else 0
        values = np.linspace(*prior.ppf([0, 1] if flat else [1e-5, 1 - 1e-5]), max(int(size), 61))
        # A gamma prior's constraint is its density in the logarithm.
        logs = prior.logpdf(values) + (np.log(values) if name == "width" else 0)
        points, costs = [{name: value} for value in values], 0 * values if flat else logs.max() - logs
    densities = (np.array(category.densities(events, point)) for point in points)
    backgrounds = np.column_stack([category.means, category.shapes])[1:]
    return event_roots(densities, owners, len(datasets), backgrounds, costs)


def background_tail(case, strength, rng, toys=2000):
    """The data's root, the probability of one at least as large, its error, and the toys that count.

    The toys have no signal, or some near this strength; their likelihood ratios weigh them back.
    """
    strengths = strength * np.array([0, 0.5, 1, 1.5])
    chosen, given = (
        rng.choice(strengths, toys),
        {n: p.rvs(toys, random_state=rng) for n, p in case.priors.items()},
    )
    logs, parts = np.zeros((len(strengths), toys)), []
    for category in case.categories:
        yields = category.draw_yields(toys, rng)
        events, owners = category.simulate(
            np.column_stack([chosen * yields[:, 0], yields[:, 1:]]), given, rng
        )
        rates = yields[owners].T * category.densities(events, {n: v[owners] for n, v in given.items()})
        for row, level in zip(logs, strengths, strict=True):
            row += (
                np.bincount(owners, np.log1p(level * rates[0] / rates[1:].sum(axis=0)), toys)
                - level * yields[:, 0]
            )
        parts.append(
            np.split(events[np.argsort(owners)], np.cumsum(np.bincount(owners, minlength=toys))[:-1])
        )
    observed, *roots = _roots(case, [*case.events, *parts[0]])
    beyond = roots >= observed - 1e-9
    terms = beyond * len(strengths) * np.exp(-special.logsumexp(logs, axis=0))
    return observed, terms.mean(), terms.std() / math.sqrt(toys), terms.sum() ** 2 / (terms @ terms + 1e-300)


def method2_prior(category, strengths, rng):
    """ln √information of one category with fixed shapes, by [batch, strength], from the toys' exact scores.

    Expanding the product over the events in powers of the yields turns their integrals into gamma functions.
    """
    (signal, background), (alpha, beta) = category.means, np.minimum(category.shapes, 1e7)
    squares = []
    for strength in strengths:
        toys = 16 * int(500 * min(25, 1 + 4 / (strength * signal + background)))
        events, owners = category.simulate(category.draw_yields(toys, rng) * [strength, 1], {}, rng)
        counts, odds = (
            np.bincount(owners, minlength=toys),
            np.divide(*category.densities(events, {}))[np.argsort(owners)],
        )
        rates, scores = (alpha / (strength * signal) + 1, beta / background + 1), np.empty(toys)
        for count in np.unique(counts):
            rows, k = np.flatnonzero(counts == count), np.arange(count + 1)
            sums = np.eye(1, count + 1) * np.ones((len(rows), 1))
            for j in range(count):
                sums[:, 1:] += (
                    sums[:, :-1]
                    * odds[np.cumsum(counts)[rows] - count + j, None]
                    * (strength * signal / background)
                )
                sums /= sums.max(axis=1, keepdims=True)
            logs = special.gammaln(alpha + k) + special.gammaln(beta + count - k)
            logs += k * math.log(rates[1] / rates[0] * background / (strength * signal))
            with np.errstate(divide="ignore"):
                signals = special.softmax(np.log(sums) + logs, axis=1) @ k
            scores[rows] = (signals - (alpha + signals) / rates[0]) / strength
        squares.append(np.square(scores).reshape(16, -1).mean(axis=1))
    return np.transpose(squares)


def continued(nodes, logs, points):
    """A smooth curve through the logarithms of a prior, which goes on in straight lines beyond them."""
    return interpolate.make_interp_spline(nodes, logs, bc_type="natural")(
        np.clip(points, *nodes[[0, -1]])
    ) + sum(
        (logs[a] - logs[b]) / (nodes[a] - nodes[b]) * side(points - nodes[a], 0)
        for a, b, side in ((0, 1, np.minimum), (-1, -2, np.maximum))
    )
