"""Seeded random workspaces, datacards and covariance tables, each with its likelihood in plain NumPy.

The formulas are those of HistFactory and Combine. Nothing here comes from refprior.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy import special

FORMATS = ("workspace", "datacard", "workspace", "datacard", "covariance")
DATA = ("no signal", "deficit", "excess")


@dataclass
class Law:
    """A nuisance's prior: "normal" (mean, sd), "gamma" (shape, rate), "uniform" or "free"."""

    family: str
    first: float = 0.0
    second: float = 1.0
    low: float = -math.inf
    high: float = math.inf

    def at(self, scores):
        """Values from standard normal scores; those outside the range have no weight."""
        if self.family == "normal":
            return self.first + self.second * scores
        if self.family == "uniform":
            return 2 * special.ndtr(scores) - 1
        if self.family == "free":
            return np.exp(0.4 * np.sinh(0.7 * scores))
        tails, upper = special.ndtr(-np.abs(scores)), scores > 0
        values = special.gammaincinv(self.first, np.where(upper, 0.5, tails))
        values[upper] = special.gammainccinv(self.first, tails[upper])
        return values / self.second

    def log_weights(self, scores, values, flat):
        """The prior's log density in the scores."""
        logs = -0.5 * scores**2
        if self.family == "free":
            logs = (1 if flat else 0.5) * np.log(values) + np.log(np.cosh(0.7 * scores))
        return np.where((values >= self.low) & (values <= self.high), logs, -np.inf)


@dataclass
class Process:
    """One sample in one channel. ``written`` is its modifiers as the file has them."""

    name: str
    channel: int
    nominal: np.ndarray
    shifts: list = field(default_factory=list)
    factors: list = field(default_factory=list)
    written: list = field(default_factory=list)


def step(t):
    t = np.clip(t, -1, 1)
    return (3 * t**5 - 10 * t**3 + 15 * t) / 8


def morph(name, nominal, up, down):
    def shift(values):
        t = values[name][:, None]
        return t / 2 * (up - down + (up + down - 2 * nominal) * step(t))

    return shift


def combine_factor(name, up, down):
    def factor(values):
        t = values[name][:, None]
        return np.exp(t * (math.log(up / down) + math.log(up * down) * step(2 * t)) / 2)

    return factor


def histfactory_factor(name, up, down):
    """The polynomial that meets both exponentials, with two derivatives, at ±1."""
    powers = np.arange(1, 7)
    rows = [
        [math.perm(p, order) * t ** (p - order) for p in powers] for t in (1.0, -1.0) for order in range(3)
    ]
    ends = [
        k * (t * math.log(k)) ** order - (order == 0) for t, k in ((1, up), (-1, down)) for order in range(3)
    ]
    coefficients = np.append(1.0, np.linalg.solve(rows, ends))[::-1]

    def factor(values):
        t = values[name][:, None]
        return np.where(np.abs(t) < 1, np.polyval(coefficients, t), np.where(t > 0, up, down) ** np.abs(t))

    return factor


class Case:
    """One random analysis and its data.

    Attributes
    ----------
    large
        Variations reach factors of three, rather than 30%.
    injected, width
        The strength behind the data, and a rough error of it.
    """

    def __init__(self, seed):
        self.seed, self.format = seed, FORMATS[seed % len(FORMATS)]
        self.rng = rng = np.random.default_rng(seed)
        self.large, self.data = rng.random() < 0.45, DATA[rng.choice(3, p=[0.35, 0.2, 0.45])]
        self.sizes = [[1], [2], [1, 1], [3], [2, 1], [2, 2]][rng.integers(6)]
        if self.format == "covariance":
            self.sizes = [min(sum(self.sizes), 3)]
        self.laws, self.processes, self.settings, self.lines = {}, [], [], []
        level, unit = 10 ** rng.uniform(-0.5, 2.5), 10 ** rng.uniform(-1, 2)
        for channel, size in enumerate(self.sizes):
            scales = {"signal": unit, "major": level, "minor": level * 10 ** rng.uniform(-2, 0)}
            for name in list(scales)[: 2 if self.format == "covariance" else rng.integers(2, 4)]:
                nominal = scales[name] * (0.1 + rng.exponential(size=size))
                if size > 1 and name != "major" and rng.random() < 0.25:
                    nominal[rng.integers(size)] = 0.0
                self.processes.append(Process(name, channel, nominal))
        wanted = rng.choice([1, 2, 3, 6], p=[0.25, 0.3, 0.3, 0.15])
        add = {"workspace": self._modifier, "datacard": self._row, "covariance": self._covariance}[
            self.format
        ]
        add("t0")
        while len(self.laws) < wanted and self.format != "covariance":
            add(f"t{len(self.laws)}")
        self._observe()

    def _variation(self, signal):
        """Factors for one deviation up and down: symmetric, lopsided or on one side."""
        rng = self.rng
        size = rng.uniform(0.02, (0.5 if signal else 1.1) if self.large else 0.27) * rng.choice([-1, 1])
        ratio = rng.choice([-1, -rng.uniform(0.2, 1), rng.uniform(0, 1)], p=[0.4, 0.4, 0.2])
        return math.exp(size), math.exp(size * ratio)

    def _some(self):
        chosen = [process for process in self.processes if self.rng.random() < 0.4]
        return chosen or [self.processes[self.rng.integers(len(self.processes))]]

    def _templates(self, process):
        factors = np.array([self._variation(process.name == "signal") for _ in process.nominal]).T
        return process.nominal * factors

    def _free(self, name, written):
        """A free factor on the major background, mostly with a control region."""
        rng, high = self.rng, self.rng.choice([3.0, 10.0])
        if rng.random() < 0.8:
            channel, counts = len(self.sizes), 10 ** rng.uniform(0.3, 2)
            self.sizes.append(1)
            self.processes.append(Process("major", channel, np.array([counts])))
            if rng.random() < 0.3:
                leak = self.processes[0].nominal.sum() * rng.uniform(0, 2)
                self.processes.append(Process("signal", channel, np.array([leak])))
        self.laws[name] = Law("free", low=0.0, high=high)
        for process in self.processes:
            if process.name == "major":
                process.factors.append(lambda values: values[name][:, None])
                process.written += written
        return high

    @property
    def free(self):
        return any(law.family == "free" for law in self.laws.values())

    def _modifier(self, name):
        rng, kinds = self.rng, ["normsys"] * 3 + ["histosys"] * 3 + ["staterror", "shapesys"]
        kind = rng.choice(
            kinds + ["lumi"] * ("lumi" not in self.laws) + ["normfactor", "shapefactor"] * (not self.free)
        )

        def written(data=None):
            return [{"name": name, "type": kind, "data": data}]

        if kind == "normfactor":
            self.settings.append({"name": name, "bounds": [[0, self._free(name, written())]]})
        elif kind == "lumi":
            name, sd = "lumi", rng.uniform(0.01, 0.15)
            self.laws[name] = Law("normal", 1.0, sd, 0.0, 10.0)
            self.settings.append(
                {"name": name, "auxdata": [1], "sigmas": [sd], "bounds": [[0, 10]], "inits": [1]}
            )
            for process in self._some():
                process.factors.append(lambda values: values[name][:, None])
                process.written += written()
        elif kind in ("normsys", "histosys"):
            self.laws[name] = Law("normal")
            for process in self._some():
                if kind == "normsys":
                    up, down = self._variation(process.name == "signal")
                    process.factors.append(histfactory_factor(name, up, down))
                    process.written += written({"hi": up, "lo": down})
                else:
                    up, down = self._templates(process)
                    process.shifts.append(morph(name, process.nominal, up, down))
                    process.written += written({"hi_data": up.tolist(), "lo_data": down.tolist()})
        else:
            process = rng.choice([p for p in self.processes if p.nominal.all()])
            if kind == "shapefactor" and (process.name == "signal" or process.nominal.size > 1):
                return
            most = (0.4 if process.name == "signal" else 1.0) if self.large else 0.25
            errors = rng.uniform(0.03, most, process.nominal.size)
            names = [f"{name}[{index}]" for index in range(errors.size)]
            for own, error in zip(names, errors, strict=True):
                self.laws[own] = {
                    "staterror": Law("normal", 1.0, error, 0.0, 10.0),
                    "shapesys": Law("gamma", error**-2 + 1, error**-2, 0.0, 10.0),
                    "shapefactor": Law("free", low=0.0, high=10.0),
                }[kind]
            self.settings.append({"name": name, "bounds": [[0, 10]] * errors.size})
            process.factors.append(lambda values: np.column_stack([values[own] for own in names]))
            process.written += written(None if kind == "shapefactor" else (errors * process.nominal).tolist())

    def _row(self, name):
        rng = self.rng
        kind = rng.choice(
            ["lnN"] * 3 + ["shape"] * 2 + ["lnU", "gmN", "gmM", "trG"] + ["rateParam"] * (not self.free)
        )
        chosen, head = self._some(), f"{name} {kind}"
        if kind == "rateParam":
            self.lines.append(f"{head} * major 1 [0,{self._free(name, [])}]")
            return
        size = rng.uniform(0.03, 0.4 if self.large else 0.15)
        if kind == "gmN":
            chosen = [p for p in chosen if p.name != "signal" and not p.factors][:1]
            events = int(rng.integers(1, 4) if self.large else rng.integers(10, 100))
            head, law = f"{head} {events}", Law("gamma", events + 1, events)
        else:
            law = {
                "lnN": Law("normal"),
                "shape": Law("normal"),
                "lnU": Law("uniform"),
                "gmM": Law("gamma", size**-2, size**-2),
                "trG": Law("normal", low=-1 / size),
            }[kind]
        for process in chosen:
            self.laws[name] = law
            up, down = self._variation(process.name == "signal")
            entry, factor, templates = f"{down!r}/{up!r}", combine_factor(name, up, down), None
            if kind == "shape":
                entry, templates = "1", self._templates(process)
                totals = templates.sum(axis=1) / process.nominal.sum()
                process.shifts.append(morph(name, process.nominal, *(templates / totals[:, None])))
                factor = combine_factor(name, *(totals if np.abs(totals - 1).max() >= 1e-3 else (1, 1)))
            elif kind == "trG":
                entry, factor = size, lambda values: 1 + size * values[name][:, None]
            elif kind in ("gmN", "gmM"):
                entry = size if kind == "gmM" else process.nominal.sum() / law.second
                factor = lambda values: values[name][:, None]  # noqa: E731
            process.factors.append(factor)
            process.written.append((head, entry, templates))

    def _covariance(self, _):
        rng, process = self.rng, self.processes[1]
        size = process.nominal.size
        root = np.tril(rng.standard_normal((size, size))) + np.eye(size)
        errors = process.nominal * rng.uniform(0.03, 0.8 if self.large else 0.25, size)
        root *= (errors / np.linalg.norm(root, axis=1))[:, None]
        self.covariance, self.laws = root @ root.T, {f"t{k}": Law("normal") for k in range(size)}
        process.shifts.append(lambda values: np.column_stack(list(values.values())) @ root.T)

    def yields(self, values):
        """The signal and the background by [point, bin], from an array of values of each nuisance."""
        points, starts = len(next(iter(values.values()))), np.cumsum([0, *self.sizes])
        totals = np.zeros((2, points, starts[-1]))
        for process in self.processes:
            own = process.nominal + sum((shift(values) for shift in process.shifts), np.zeros((points, 1)))
            if self.format == "datacard" and process.shifts:
                own = np.maximum(own, 1e-9 * process.nominal.sum())
                own *= process.nominal.sum() / own.sum(axis=1, keepdims=True)
            own = math.prod((factor(values) for factor in process.factors), start=own)
            bins = slice(*starts[process.channel : process.channel + 2])
            totals[int(process.name != "signal"), :, bins] += np.maximum(own, 0.0)
        return totals

    def _observe(self):
        rng = self.rng
        scores = {name: np.clip(rng.standard_normal(200), -2.4, 2.4) for name in self.laws}
        signals, backgrounds = self.yields({name: self.laws[name].at(z) for name, z in scores.items()})
        signal, typical = np.median(signals, axis=0), np.median(backgrounds, axis=0)
        spreads = np.subtract(*np.quantile(backgrounds, [0.84, 0.16], axis=0)) / 2
        self.injected, z = 0.0, rng.uniform(2, 7) * (self.data == "excess")
        for _ in range(3):
            self.width = (signal**2 / (typical + 0.3 * self.injected * signal + 1 + spreads**2)).sum() ** -0.5
            self.injected = z * self.width
        means = self.injected * signals[0] + backgrounds[0]
        if self.data == "deficit":
            means = np.maximum(typical - rng.uniform(1.5, 3) * np.sqrt(typical + spreads**2), 0.3 * typical)
        self.counts = rng.poisson(means).astype(float)

    def workspace(self):
        """As pyhf's JSON."""
        strength = [{"name": "mu", "type": "normfactor", "data": None}]
        channels = [{"name": f"c{index}", "samples": []} for index in range(len(self.sizes))]
        for p in self.processes:
            modifiers = p.written + strength * (p.name == "signal")
            sample = {"name": p.name, "data": p.nominal.tolist(), "modifiers": modifiers}
            channels[p.channel]["samples"].append(sample)
        counts = np.split(self.counts, np.cumsum(self.sizes)[:-1])
        return {
            "version": "1.0.0",
            "channels": channels,
            "observations": [{"name": f"c{k}", "data": own.tolist()} for k, own in enumerate(counts)],
            "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": self.settings}}],
        }

    def write_card(self, folder):
        """Write a datacard and its histograms, and return the card's path."""
        import uproot

        processes, counts = self.processes, np.split(self.counts, np.cumsum(self.sizes)[:-1])
        histograms = {f"c{k}_data_obs": own for k, own in enumerate(counts)}
        rows = {}
        for column, process in enumerate(processes):
            key = f"c{process.channel}_{process.name}"
            histograms[key] = process.nominal
            for head, entry, templates in process.written:
                rows.setdefault(head, ["-"] * len(processes))[column] = entry
                if templates is not None:
                    for side, template in zip(("Up", "Down"), templates, strict=True):
                        histograms[f"{key}_{head.split()[0]}{side}"] = template
        with uproot.recreate(folder / f"{self.seed}.root") as file:
            file.update({key: (own, np.arange(own.size + 1.0)) for key, own in histograms.items()})
        table = [
            ["bin", *(f"c{k}" for k in range(len(counts)))],
            ["observation", *(own.sum() for own in counts)],
            ["bin", *(f"c{p.channel}" for p in processes)],
            ["process", *(p.name for p in processes)],
            ["process", *(("signal", "major", "minor").index(p.name) for p in processes)],
            ["rate", *[-1] * len(processes)],
            *([head, *entries] for head, entries in rows.items()),
        ]
        shapes = f"shapes * * {self.seed}.root $CHANNEL_$PROCESS $CHANNEL_$PROCESS_$SYSTEMATIC"
        lines = [
            "imax *",
            "jmax *",
            "kmax *",
            shapes,
            *(" ".join(map(str, row)) for row in table),
            *self.lines,
        ]
        path = folder / f"{self.seed}.txt"
        path.write_text("\n".join(lines))
        return path
