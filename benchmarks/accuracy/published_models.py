"""Published models, changed from a seed as real data would change them; and small models with many modes."""

import functools
import math
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
from published_target import Priors

import refprior as rp
from refprior.models.priors import Normal
from refprior.models.template.spec import (
    BinScale,
    Channel,
    LogNormal,
    Morph,
    PooledError,
    Sample,
    Shift,
    Spec,
)

# By name: the file, the options for reading it, and wildcards for its control channels.
SOURCES = {
    "sbottom A": (
        "pyhf/atlas_sbottom_regionA/BkgOnly.json",
        {"patch": "patch.sbottom_1300_205_60.json"},
        "CR*",
    ),
    "3L eRJR": ("pyhf/atlas_3L_eRJR/BkgOnly.json", {"patch": "patch.ERJR_300p0_100p0.extracted.json"}, "CR*"),
    "stau": ("pyhf/atlas_stau/BkgOnly.json", {"patch": "patch.DS_200_1_Staus.json"}, "*CR*"),
    "HWW": ("combine/benchmarks/summer11/hwws.130/comb_hww.txt", {}, ""),
    "1Lbb": (
        "pyhf/atlas_1Lbb/BkgOnly.json",
        {"patch": "patch.C1N2_Wh_hbb_700_200.extracted.json"},
        "[!S]* ST*",
    ),
    "ABCD": ("combine/tutorials/CAT23001/datacard-4-abcd.txt", {}, "[BCD]"),
    "3L on-shell": ("pyhf/atlas_3L_onshell/bkg_onshell.json", {"patch": "patch.derived.json"}, "*CR*"),
    "long exercise": ("combine/tutorials/longexercise/datacard_part3.txt", {"mass": "200"}, ""),
    "compressed 2L": (
        "pyhf/atlas_compressed_2L/EWKinos_bkgonly_SR2lOnly.json",
        {"patch": "patch_2018-16.json"},
        "CR*",
    ),
    "template": ("combine/tutorials/CAT23001/datacard-2-template-analysis.txt", {}, ""),
    "sleptons": ("pyhf/atlas_sleptons/Sleptons_bkgonly.json", {"patch": "patch.derived.json"}, "CR*"),
    "htt": ("combine/benchmarks/htt/125/htt_mt_5_8TeV.txt", {"mass": "125"}, ""),
    "ttbar": ("pyhf/ttbar/ttbar_ljets_xsec_inclusive_pruned.json", {}, ""),
    "four tops": ("combine/cms_four_tops/combined_dil.txt", {}, ""),
}
_FORMS = ("lnN", "normsys", "histosys")


@dataclass(frozen=True)
class Settings:
    """How a case is analysed, and how it was made.

    Attributes
    ----------
    strength
        The strength whose Bayes factor against zero is wanted.
    scale
        A rough guess at the limit.
    """

    source: str
    prior: str
    strength: float
    scale: float
    changes: tuple[str, ...]


@functools.cache
def read_source(folder, source):
    """The spec of a published model, as a search."""
    name, options, patterns = SOURCES[source]
    path = Path(folder) / name
    options = {key: path.with_name(value) if key == "patch" else value for key, value in options.items()}
    spec = rp.load(path, **options)[0].spec
    channels = [replace(c, control=any(fnmatch(c.name, p) for p in patterns.split())) for c in spec.channels]
    if source == "ttbar":
        # This is a measurement. It becomes a search for 2% more of its signal in the last channel.
        extra = [replace(_scaled(s, 0.02), name=f"new {s.name}") for s in channels[-1].samples if s.signal]
        channels = [replace(c, samples=[replace(s, signal=False) for s in c.samples]) for c in channels]
        channels[-1] = replace(channels[-1], samples=[*channels[-1].samples, *extra])
    return replace(spec, channels=channels)


def _scaled(sample, factor, exact=False):
    """The sample with more events. If ``exact``, it loses the statistical errors of its simulation."""
    modifiers = []
    for modifier in sample.modifiers:
        fields = {Morph: ("up", "down"), Shift: ("slopes",), PooledError: ("errors",)}.get(type(modifier), ())
        if not (exact and isinstance(modifier, BinScale | PooledError)):
            modifiers.append(
                modifier._replace(**{f: factor * np.asarray(getattr(modifier, f)) for f in fields})
            )
    return replace(sample, nominal=factor * np.asarray(sample.nominal), modifiers=modifiers)


def _variation(form, name, nominal, up, down):
    if form == "histosys":
        return Morph(name, up * np.asarray(nominal), down * np.asarray(nominal))
    return LogNormal(name, up, down, "combine" if form == "lnN" else "histfactory")


def _same_side(rng):
    """Factors for up and down that are both above one, or less often both below."""
    return 1 + rng.choice([1, 1, -1]) * rng.uniform(0.02, 0.15, 2)


def _events(rng):
    return 10 ** rng.uniform(4, 6)


class _Draft:
    """A published model on its way to a case. Each change returns a few words on what it did."""

    def __init__(self, spec, rng):
        self.spec, self.rng, self.channels = spec, rng, list(spec.channels)
        self.form = "lnN" if spec.channels[0].clip else "normsys"
        named = {m.parameter for c in spec.channels for s in c.samples for m in s.modifiers if _varies(m)}
        self.unused = [str(n) for n in rng.permutation(sorted(named)) if _standard(spec.parameters[n])]

    def model(self):
        return rp.TemplateModel(replace(self.spec, channels=self.channels))

    def places(self, control):
        return [i for i, channel in enumerate(self.channels) if channel.control == control]

    def vary(self, place, name, up, down, rank=0):
        """Set a nuisance's effect on a channel's largest background, or on a later one by size."""
        samples = list(self.channels[place].samples)
        order = sorted(
            (i for i, s in enumerate(samples) if not s.signal), key=lambda i: -np.sum(samples[i].nominal)
        )
        sample = samples[chosen := order[min(rank, len(order) - 1)]]
        kept = [m for m in sample.modifiers if not (isinstance(m, LogNormal) and m.parameter == name)]
        samples[chosen] = replace(sample, modifiers=[*kept, _variation(self.form, name, None, up, down)])
        self.channels[place] = replace(self.channels[place], samples=samples)

    def enlarge_controls(self):
        model, exact = self.model(), self.rng.random() < 0.5
        background = model.yields(model.central_nuisances())[1]
        factor = max(_events(self.rng) / background[model.control_bins].max(), 1.0)
        for place in self.places(control=True):
            channel = self.channels[place]
            self.channels[place] = replace(
                channel, samples=[_scaled(s, factor, exact) for s in channel.samples]
            )
        return f"control regions × {factor:.3g}" + " without simulation errors" * exact

    def _moving_signal_regions(self):
        name, size = self.unused.pop(), self.rng.uniform(0.1, 0.3)
        for place in self.places(control=False):
            self.vary(place, name, 1 + size, 1 - size)
        return name

    def same_side_in_control(self):
        name, place = self._moving_signal_regions(), self.rng.choice(self.places(control=True))
        self.vary(place, name, *_same_side(self.rng))
        return f"{name} same-side in {self.channels[place].name}"

    def add_control(self):
        """A precise region with no free normalisation, which fixes a nuisance up to its sign."""
        name, events = self._moving_signal_regions(), _events(self.rng)
        form = self.rng.choice([self.form, "histosys"])
        sample = Sample("background", [events], [_variation(form, name, [events], *_same_side(self.rng))])
        self.channels.append(Channel(f"added_{len(self.channels)}", [sample], control=True))
        return f"{name} same-side in a new region of {events:.2g} events"

    def huge_variation(self):
        name, rank, up = self.unused.pop(), self.rng.integers(1, 4), self.rng.uniform(2, 8)
        down = self.rng.choice([1 / up, self.rng.uniform(0.02, 0.5), self.rng.uniform(1.2, 3)])
        places = self.places(control=False)
        for place in self.rng.choice(places, (len(places) + 1) // 2, replace=False):
            self.vary(place, name, up, down, rank)
        return f"{name} of {up:.2g}/{down:.2g} on a lesser background"

    def contaminate_control(self):
        """Signal in one control region, at a fraction of the signal regions' best purity."""
        model, place = self.model(), self.rng.choice(self.places(control=True))
        signal, background = model.yields(model.central_nuisances())
        purity = (signal / (background + 1))[~model.control_bins].max() * 10 ** self.rng.uniform(-2.5, -1)
        channel = self.channels[place]
        leak = Sample("leak", purity * background[model.channel_slices[place]], signal=True)
        self.channels[place] = replace(channel, samples=[*channel.samples, leak])
        return f"signal in {channel.name}"


def _varies(modifier):
    return isinstance(modifier, LogNormal | Morph)


def _standard(prior):
    return isinstance(prior, Normal) and (prior.mean, prior.sd) == (0, 1)


def _strength_for(z, model, truth):
    """The strength that would be about ``z`` standard deviations, with the systematics linearised."""
    signal, background = model.yields(truth)
    widths = np.diag(np.where(np.isnan(model.prior_sds), np.abs(truth), model.prior_sds))
    shifts = (model.yields(truth + 0.01 * widths)[1] - background) / 0.01
    strength = 0.0
    for _ in range(20):
        covariance = shifts.T @ shifts + np.diag(background.clip(0) + strength * signal.clip(0) / 3 + 0.1)
        strength = z / math.sqrt(signal @ np.linalg.solve(covariance, signal))
    return float(f"{strength:.3g}")


def _observe(model, source, changes, rng):
    """Counts at nuisances drawn from their priors, with an excess of up to 7σ in two cases of three."""
    priors, free = Priors(model, flat=True), np.isnan(model.prior_sds)
    # Some published variations are so large that a draw gives counts no experiment would publish.
    most = 10 * (model.yields(model.central_nuisances())[1].clip(0) + 1)
    while True:
        truth = priors.nuisances(rng.standard_normal((1, len(free))))[0][0]
        truth[free] = (model.central_nuisances() * rng.uniform(0.8, 1.25, len(free)))[free]
        signal, background = model.yields(truth)
        if (((background >= 0) | model.clipped_bins) & (background < most)).all():
            break
    z = rng.uniform(0, 7) * (rng.random() < 2 / 3)
    counts = rng.poisson((_strength_for(z, model, truth) * signal + background).clip(0)).astype(float)
    prior = "flat" if rng.random() < 1 / 3 else "method1"
    strength, scale = (_strength_for(value, model, truth) for value in (max(z, 1.5), z + 2))
    return model, counts, Settings(source, prior, strength, scale, (*changes, f"excess of {z:.1f}σ"))


def published_case(seed, number, folder):
    """The model, counts and `Settings` of a case. The numbers go through `SOURCES` in turn."""
    source = list(SOURCES)[number % len(SOURCES)]
    rng = np.random.default_rng([seed, number, 0])
    draft, changes = _Draft(read_source(folder, source), rng), []
    if draft.places(control=True):
        if rng.random() < 0.6:
            changes.append(draft.enlarge_controls())
        if rng.random() < 0.5:
            changes.append(draft.same_side_in_control())
    if rng.random() < 0.5 and draft.unused:
        changes.append(draft.huge_variation())
    changes += [draft.add_control() for _ in range(min(rng.choice([0, 1, 1, 2, 3]), len(draft.unused)))]
    if rng.random() < 0.35 and draft.places(control=True):
        changes.append(draft.contaminate_control())
    return _observe(draft.model(), source, changes, rng)


def small_case(seed, number):
    """One signal bin, and one to four same-side nuisances that control regions measure singly or in pairs."""
    rng = np.random.default_rng([seed, number, 1])
    form, names = _FORMS[number % len(_FORMS)], [f"a{j}" for j in range(rng.integers(1, 5))]
    level = 10 ** rng.uniform(0.7, 3.3)
    # A morphed yield stays above zero as far out as the quadrature goes.
    sizes = rng.uniform(0.03, 0.11 if form == "histosys" else 0.3, len(names)) * rng.choice(
        [-1, 1], len(names)
    )
    effects = [_variation(form, n, [level], 1 + size, 1 - size) for n, size in zip(names, sizes, strict=True)]
    signal = Sample("signal", [math.sqrt(level)], signal=True)
    channels, changes, left = (
        [Channel("SR", [signal, Sample("background", [level], effects)])],
        [],
        list(names),
    )
    while left:
        group = [left.pop() for _ in range(min(rng.choice([1, 1, 2]), len(left)))]
        for _ in range(rng.integers(1, len(group) + 1)):
            events = _events(rng)
            effects = [_variation(form, name, [events], *_same_side(rng)) for name in group]
            sample = Sample("background", [events], effects)
            channels.append(Channel(f"CR{len(channels)}", [sample], control=True))
            changes.append(f"{' and '.join(group)} in {events:.2g} events")
    model = rp.TemplateModel(Spec(channels, dict.fromkeys(names, Normal())))
    # The control regions leave little of the priors' widths, so the excess is sized without them.
    truth = rng.standard_normal(len(names))
    signal, background = model.yields(truth)
    z = rng.uniform(0, 7) * (rng.random() < 2 / 3)
    strength, tested = ((x * math.sqrt(background[0]) + x * x / 6) / signal[0] for x in (z, max(z, 1.5)))
    counts = rng.poisson(strength * signal + background).astype(float)
    prior = "flat" if rng.random() < 1 / 3 else "method1"
    return (
        model,
        counts,
        Settings(f"small, {form}", prior, tested, tested + 2, (*changes, f"excess of {z:.1f}σ")),
    )
