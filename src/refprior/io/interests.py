"""The options that choose the parameters of interest, and say how the processes depend on them."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refprior.errors import InputError
from refprior.io.cells import parse_number
from refprior.io.options import LoadOptions, as_list, is_set
from refprior.io.scales import assignments, scaling_of, term_of
from refprior.models import rescaling
from refprior.models.algebra import names_with_sign, real_range
from refprior.models.formulas import evaluate, names_in
from refprior.models.interests import InterestModel
from refprior.models.names import alternatives, fitting, listed
from refprior.models.parts import template_of
from refprior.models.priors import Fixed, Free, NuisancePrior, Uniform
from refprior.models.priors.base import range_in_words
from refprior.models.wording import Change

_POSITIVE, _WHOLE_LINE = (0.0, math.inf), (-math.inf, math.inf)


class Interests:
    """The user's parameters of interest in the inputs of one measurement.

    `prepared` gives each input its factors, before parameters are frozen. `settled` then keeps the linear
    models if one plain strength is left, and `finished` makes the model of the inputs' combination.
    """

    def __init__(self, models: Sequence[Any], options: LoadOptions, stating: Sequence[Any] = ()) -> None:
        """``stating`` are the inputs, as they were read, that name parameters of interest of their own."""
        self._models, self._stated = list(models), _stated_in(stating)
        self._is_smooth = bool(stating) and all(getattr(model, "is_smooth", True) for model in stating)
        self._ranges, self._nulls = _ranges_of(options), _nulls_of(options)
        self._frozen = (
            list(options.freeze) if isinstance(options.freeze, Mapping) else as_list(options.freeze)
        )
        self._chosen = list(options.interests or ())
        if repeated := [name for k, name in enumerate(self._chosen) if name in self._chosen[:k]]:
            raise InputError(f"--poi {repeated[0]} is given twice; keep one")
        self._known = {n: p for m in self._models for n, p in _parameters(m).items()}
        self._processes = [rescaling.processes_of(model) for model in self._models]
        self._scaling = scaling_of(options, [process for own in self._processes for process in own])
        self._strengths = self._names_of_strengths([*self._frozen, *(options.priors or ())])
        self._factors = [
            self._factors_of(*pair) for pair in zip(self._processes, self._strengths, strict=True)
        ]
        terms = (term for own in self._factors for by_bin in own.values() for term in by_bin)
        self._new = [name for name in names_in(*self._scaling.names, *terms) if name not in self._known]
        self._names = self._names_of_interest()
        self._refuse_stray([*self._frozen, *self._ranges, *self._nulls, *(options.priors or ())])
        self._notes = self._scaling.notes([p for own in self._processes for p in own], self._strengths[0])
        self._linear: str | None = None

    def _names_of_strengths(self, changed: Sequence[str]) -> list[str | None]:
        """For each input, what multiplies the signals that no formula does; None for their nominal yields."""
        own = [_strength_names(model) for model in self._models]
        aliases = [n for n in (*(n for names in own for n in names), "r", "strength") if n not in self._known]
        given = [*self._chosen, *self._ranges, *self._nulls, *changed, *names_in(*self._scaling.terms)]
        if self._scaling.terms and not (kept := [name for name in self._chosen if name in aliases]):
            return [None] * len(own)
        named = kept if self._scaling.terms else [name for name in given if name in aliases]
        common = next(iter(named or aliases), "signal strength")
        # Inputs share their strength, unless several are of interest.
        apart = [name for name in self._chosen or self._stated if name in aliases]
        return [next((name for name in names or ["r"] if name in apart), common) for names in own]

    def _factors_of(self, processes: Sequence[rescaling.Process], strength: str | None) -> rescaling.Factors:
        found = {}
        for process in processes:
            default = strength if process.signal and strength else 1.0
            terms = self._scaling.factors.get(process, [None] * process.bins)
            filled = [default if term is None else term for term in terms]
            if any(term != 1 for term in filled):
                found[process] = filled
        return found

    def _names_of_interest(self) -> list[str]:
        every = [*self._new, *self._known]
        own = [name for name in dict.fromkeys(self._strengths) if name in self._new]
        stated = list(dict.fromkeys([*(n for n in self._stated if n in every), *own]))
        defaults = (self._new if self._scaling.terms else []) or stated
        names = []
        for pattern in self._chosen:
            names += (
                [pattern]
                if pattern in every
                else fitting(pattern, every) or _unknown("--poi", pattern, every)
            )
        for flag, given in (("--range", self._ranges), ("--null", self._nulls)):
            for pattern in list(given):
                value = given[pattern]
                if pattern not in every:
                    del given[pattern]
                    for name in fitting(pattern, every) or _unknown(flag, pattern, every):
                        given.setdefault(name, value)  # type: ignore[arg-type]
        if frozen := [name for name in names if name in self._frozen]:
            raise InputError(f"the parameter of interest {frozen[0]} is frozen; leave out --poi or --freeze")
        if not (names := list(dict.fromkeys(names)) or [n for n in defaults if not self._is_frozen(n)]):
            problem = f"{listed(defaults)} can't all be frozen" if defaults else "no formula has a new name"
            raise InputError(f"there is no parameter of interest, since {problem}; name one with --poi")
        return names

    def _refuse_stray(self, patterns: Sequence[str]) -> None:
        """A misspelt name would silently become a free parameter."""
        for name in self._scaling.used_once():
            if (
                name in self._new
                and name not in self._names
                and not any(fitting(p, [name]) for p in patterns)
            ):
                raise InputError(
                    f"--scale: {name} is in one formula, and is no parameter of the model or of interest; "
                    f"check its spelling, or add --poi {name}, --freeze {name}=VALUE or, to leave it free, "
                    f"--range {name}=LOW,HIGH"
                )

    def _is_frozen(self, name: str) -> bool:
        """A wildcard that fits the input's own nuisances is meant for those."""
        return any(
            pattern == name
            or (fitting(pattern, [name]) and not fitting(pattern, self._known.keys() - self._stated))
            for pattern in self._frozen
        )

    def prepared(self) -> list[Any]:
        """The inputs without a signal, in which the parameters of interest are nuisances."""
        if self._is_unchanged():
            self._linear = self._names[0]
            return self._models
        # The supports depend on how the parameters act, which the scaled models show.
        priors = {**self._known, **{name: Free(1.0, *_WHOLE_LINE) for name in self._new}}
        first = priors | {n: Free(self._start(n, False), *self._ranges.get(n, _POSITIVE)) for n in self._new}
        models = [rescaling.rescaled(*pair, first) for pair in zip(self._models, self._factors, strict=True)]
        if len(self._names) > 1:
            # A new name in a sum may have either sign, unless its range says otherwise.
            ranges = {name: prior.support() for name, prior in priors.items()} | self._ranges
            lowest = {name: ends[0] for name, ends in ranges.items()}
            models = [rescaling.separated(model, self._names, lowest) for model in models]
        changed = dict.fromkeys([*self._new, *self._names, *self._ranges, *self._nulls])
        self._priors = {name: self._prior(name, models) for name in changed}
        return [_with_priors(model, self._priors) for model in models]

    def _is_unchanged(self) -> bool:
        """Whether the one parameter is the inputs' own strength, under any name."""
        (name, *others), pairs = self._names, zip(self._processes, self._factors, strict=True)
        return (
            not others
            and self._new == [name]
            and {*self._ranges, *self._nulls} <= {name}
            and not self._scaling.priors_given(name)
            and (self._ranges.get(name, self._scaling.widened(name)), self._nulls.get(name, 0))
            == (_POSITIVE, 0)
            and all(
                factors.get(process) == ([name] * process.bins if process.signal else None)
                for processes, factors in pairs
                for process in processes
            )
        )

    def _prior(self, name: str, models: Sequence[Any]) -> NuisancePrior:
        known = self._known.get(name)
        if known is not None and not isinstance(known, Free | Fixed | Uniform):
            return _cut(name, known, self._ranges[name]) if name in self._ranges else known
        if known is not None and name not in self._names:
            own = _cut(name, known, self._ranges[name]) if name in self._ranges else known
            return (
                replace(own, start=self._nulls[name])
                if name in self._nulls and isinstance(own, Free)
                else own
            )
        plain = all(rescaling.is_plain_factor(model, name) for model in models)
        if known is None:
            stated = self._scaling.widened(name) if plain else self._scaling.ranges.get(name, _WHOLE_LINE)
        elif plain and self._scales_a_signal(name):
            stated = _POSITIVE
        else:
            stated = known.support() if not isinstance(known, Fixed) else _POSITIVE if plain else _WHOLE_LINE
        low, high = self._real_part(name, *self._ranges.get(name, stated))
        if name in self._names and self._has_pole(name):
            low = self._beside_pole(name, low, high)
        start = self._start(name, plain) if known is None else known.nominal
        start = start if low <= start <= high else _inside(low, high)
        return Free(start, low, high, None if plain and low >= 0 else 0.0, getattr(known, "step", 0.0))

    def _real_part(self, name: str, low: float, high: float) -> tuple[float, float]:
        """Of a range. The null of √μ is then its end, and not a value with two sides."""
        least, most = real_range(self._scaling.terms, name)
        if not max(low, least) < min(high, most):
            raise InputError(
                f"the formulas have no value for {name} {range_in_words(low, high)}; check what stands under "
                "their roots and logarithms, and --range"
            )
        return max(low, least), min(high, most)

    def _has_pole(self, name: str) -> bool:
        """Whether a formula is infinite at zero, as 1/Λ⁴ is, while the other names have no special values."""
        terms = [term for term in self._scaling.terms if name in names_in(term)]
        values = {other: 1 + 1 / (k + math.pi) for k, other in enumerate(names_in(*terms))} | {name: 0.0}
        return any(np.isinf(evaluate(term, values)) for term in terms)

    def _beside_pole(self, name: str, low: float, high: float) -> float:
        """The lower end of a range that stops at the pole. Where the sign has no effect, it is positive."""
        if self._nulls.get(name) == 0:
            raise InputError(f"a formula is infinite at {name} = 0, so that can't be the null; give another")
        if not low < 0 < high:
            return low
        if name in self._ranges or name in names_with_sign(self._scaling.terms):
            raise InputError(
                f"a formula is infinite at {name} = 0; keep to one side, as with --range {name}=0,inf, or "
                f"write the formula in a parameter that stands for 1/{name}"
            )
        return 0.0

    def _scales_a_signal(self, name: str) -> bool:
        """Only cards and tables say which processes are signals. Elsewhere the choice of a factor does."""
        return name in self._stated or any(
            _strength_names(model) or any(process.signal for process in rescaling.scaled_by(model, name))
            for model in self._models
            if name in _parameters(model)
        )

    def _start(self, name: str, plain: bool) -> float:
        """Where searches start, and where Asimov data have a parameter that is not of interest."""
        if name in self._scaling.starts or self._nulls.get(name) or plain:
            return self._nulls.get(name) or self._scaling.starts.get(name, 1.0)
        values = {n: p.nominal for n, p in self._known.items()} | dict.fromkeys(self._new, 0.0) | self._nulls
        at_zero = [evaluate(term, values) for term in self._scaling.terms if name in names_in(term)]
        return 0.0 if name in self._nulls or (np.isfinite(at_zero).all() and np.any(at_zero)) else 1.0

    def settled(self, models: Sequence[Any]) -> list[Any]:
        """The inputs once other parameters are frozen: linear ones if only a plain strength is left."""
        if self._linear:
            return list(models)
        # A wildcard in --freeze spares the parameters of interest.
        spared = {name: self._priors[name] for name in self._names}
        models = [
            _with_priors(m, {n: p for n, p in spared.items() if isinstance(_parameters(m).get(n), Fixed)})
            for m in models
        ]
        priors = {name: prior for model in models for name, prior in _parameters(model).items()}
        self._notes += _notes(self._names, [n for n in self._new if n not in self._names], priors)
        name, prior = self._names[0], priors[self._names[0]]
        if (
            len(self._names) == 1
            and isinstance(prior, Free)
            and (prior.support(), self._null(name, prior)) == (_POSITIVE, 0)
            and all(rescaling.is_plain_factor(model, name) for model in models)
            and None not in (linear := [rescaling.with_strength(model, name) for model in models])
        ):
            self._linear = name
            return linear
        return [rescaling.unclipped(model) for model in models]

    def _null(self, name: str, prior: NuisancePrior) -> float | None:
        low, high = prior.support()
        default = self._stated.get(name) or 0.0
        is_possible = low <= default <= high and (default or not self._has_pole(name))
        return self._nulls.get(name, default if is_possible else None)

    def finished(self, model: Any) -> Any:
        """The model of the inputs' combination."""
        if self._linear:
            return model.with_notes(*self._notes).with_parameter_name(self._linear)
        if not hasattr(model, "with_parameters") or hasattr(model, "logpdf"):
            raise InputError(
                "these inputs can't share parameters of interest; give them as one card or workspace"
            )
        nulls = {name: self._null(name, model.parameters[name]) for name in self._names}
        whole = InterestModel(model.with_notes(*self._notes, _supports(nulls, model.parameters)), nulls)
        whole.is_smooth = self._is_smooth
        return whole


def substituted(model: Any, options: LoadOptions) -> Any:
    """A custom model with a formula in place of its θ, or with another name, range or null for that."""
    from refprior.models.substituted import SubstitutedModel

    formulas, chosen = assignments(options.scale, "--scale", "theta=c^2"), options.interests or ()
    if is_set(options.physics_options) or is_set(options.coefficients) or formulas.keys() - {"theta"}:
        raise InputError("a custom model has no processes; give a formula for its θ, as in {'theta': 'c^2'}")
    ranges, nulls = _ranges_of(options), _nulls_of(options)
    term = term_of(formulas["theta"]) if formulas else next(iter([*chosen, *ranges, *nulls]))
    names = [name for name in names_in(term) if name not in model.nuisance_names]
    if len(names) != 1 or not {*chosen, *ranges, *nulls} <= {*names}:
        raise InputError(
            "a custom model has one parameter of interest, which is its θ or the one new name in a formula "
            "for θ; to study a nuisance, make it the θ of the model's functions"
        )
    (name,) = names
    low, high = ranges.get(name, model.support if term == name else _WHOLE_LINE)
    null = nulls.get(name, model.null if term == name else 0.0 if low <= 0 <= high else None)
    if term != name:
        return SubstitutedModel(model, term, name, (low, high), null)
    # The user's functions may well hold beyond the support that they were given.
    widened = copy.copy(model)
    widened.support = low, high
    return SubstitutedModel(widened, term, name, (low, high), null)


def _ranges_of(options: LoadOptions) -> dict[str, tuple[float, float]]:
    return {
        name: _ends(ends, name) for name, ends in assignments(options.range, "--range", "r=-inf,inf").items()
    }


def _nulls_of(options: LoadOptions) -> dict[str, float]:
    given = assignments(options.null, "--null", "kappa=1")
    return {name: parse_number(value, f"--null {name}") for name, value in given.items()}


def with_own_strengths(models: Sequence[Any], options: LoadOptions, stating: Sequence[Any]) -> list[Any]:
    """Binned inputs that are about to be merged. Their strengths stay apart if several are of interest."""
    chosen = options.interests or _stated_in(stating)
    names = [next((n for n in _strength_names(model) or ["r"] if n in chosen), None) for model in models]
    if options.scales_processes or len({*names} - {None}) < 2:
        return list(models)
    apart = []
    for model, name in zip(models, names, strict=True):
        factors = {p: [name] * p.bins for p in rescaling.processes_of(model) if p.signal and name}
        own = rescaling.rescaled(model, factors, {name: Free()}) if name else model
        apart.append(own.with_spec(replace(own.whole_spec, strength_names=[name])) if name else own)
    return apart


def _stated_in(models: Sequence[Any]) -> dict[str, float | None]:
    """The parameters of interest that inputs name and don't hold, with any nulls."""
    stated: dict[str, float | None] = {}
    for model in models:
        own = model.nulls if isinstance(model, InterestModel) else dict.fromkeys(model.spec.interests)
        stated |= {
            name: null for name, null in own.items() if not isinstance(model.parameters.get(name), Fixed)
        }
    return stated


def _parameters(model: Any) -> Mapping[str, NuisancePrior]:
    return getattr(model, "parameters", {})


def _strength_names(model: Any) -> list[str]:
    template = template_of(next(iter(model.alternatives.values()), model))
    names = [model.parameter, *(template.spec.strength_names if template else ())]
    return [name for name in dict.fromkeys(names) if name]


def _with_priors(model: Any, priors: Mapping[str, NuisancePrior]) -> Any:
    known = _parameters(model)
    changes = {name: prior for name, prior in priors.items() if known.get(name, prior) != prior}
    return model.with_parameters(changes) if changes else model


def _unknown(flag: str, name: str, names: Sequence[str]) -> list[str]:
    raise InputError(f"{flag}: the model has no parameter {name!r}; {alternatives(name, names)}")


def _ends(given: Any, name: str) -> tuple[float, float]:
    ends = given.strip("[]() ").split(",") if isinstance(given, str) else given
    try:
        low, high = (
            float(end.replace("−", "-").replace("∞", "inf") if isinstance(end, str) else end) for end in ends
        )
    except (TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        raise InputError(f"--range {name} is {given!r}; give its lower and upper end, as in {name}=-inf,inf")
    return low, high


def _inside(low: float, high: float) -> float:
    return (low + high) / 2 if math.isfinite(high - low) else low + 1 if math.isfinite(low) else high - 1


def _cut(name: str, prior: Any, ends: tuple[float, float]) -> NuisancePrior:
    if not hasattr(prior, "low"):
        raise InputError(f"--range {name}: it is frozen or its prior has no range; use --nuisance-prior")
    signed = {"power": 0.0} if isinstance(prior, Free) and ends[0] < 0 else {}
    return replace(prior, low=ends[0], high=ends[1], **signed)  # type: ignore[no-any-return]


def _notes(names: Sequence[str], others: Sequence[str], priors: Mapping[str, NuisancePrior]) -> list[str]:
    free = [name for name in others if isinstance(priors.get(name), Free)]
    sentence = f"Free, but not of interest: {listed(free)}. Use --freeze to hold a parameter."
    return [Change(sentence)] * bool(free)


def _supports(nulls: Mapping[str, float | None], priors: Mapping[str, NuisancePrior]) -> str:
    groups: dict[str, list[str]] = {}
    for name, null in nulls.items():
        words = range_in_words(*priors[name].support())
        words += " and no null" if null is None else f", with the null {null:g}"
        groups.setdefault(words, []).append(name)
    parts = (", ".join(names) + f" {words}" for words, names in groups.items())
    return "Of interest: " + "; ".join(parts) + "."
