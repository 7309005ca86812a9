"""Processes by name in any model with rates: their yields times formulas, and a factor as the strength."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.models.algebra import is_never_negative
from refprior.models.combination import as_spec
from refprior.models.counting import CountingModel
from refprior.models.formulas import Formula, Term, names_in, operands, product
from refprior.models.priors import NuisancePrior
from refprior.models.template.compiler import channel_size
from refprior.models.template.model import TemplateModel
from refprior.models.template.modifiers import parameters_of, renamed
from refprior.models.template.spec import BinScale, Channel, LogNormal, PooledError, Sample, Scale, Spec

_NEGATIVE_SHARE = 0.1


class Process(NamedTuple):
    """One process in one channel. ``rows`` are the bins' own names, if they have any, as in a table."""

    channel: str
    name: str
    signal: bool
    bins: int = 1
    rows: tuple[str, ...] = ()

    @property
    def places(self) -> tuple[str, ...]:
        """For each bin, the name of its row or else of its channel."""
        return self.rows or (self.channel,) * self.bins


Factors = Mapping[Process, Sequence[Term]]
"""For some processes, the factor in each bin."""


def processes_of(model: Any) -> list[Process]:
    """Every process, masked ones included."""
    found: list[Process] = []
    for label, part in _parts(model):
        if isinstance(part, TemplateModel):
            found += [_process(c, sample) for c in part.whole_spec.channels for sample in c.samples]
        else:
            found += [Process(part.label or label, own.name, own.signal) for own in part.processes]
    return list(dict.fromkeys(found))


def rescaled(model: Any, factors: Factors, priors: Mapping[str, NuisancePrior]) -> Any:
    """The model without a signal, whose processes have these factors. ``priors`` are those of their names."""

    def of(label: str, part: Any) -> Any:
        own = (factors.get(process, ()) for process in processes_of(_Labelled(label, part)))
        used = {
            n: priors[n] for n in names_in(*(t for terms in own for t in terms)) if n not in part.parameters
        }
        if isinstance(part, TemplateModel):
            spec = part.whole_spec
            channels = [
                replace(c, samples=[_scaled(s, factors.get(_process(c, s), ())) for s in c.samples])
                for c in spec.channels
            ]
            parameters = {**spec.parameters, **used}
            return part.with_spec(
                replace(
                    spec,
                    channels=channels,
                    parameters=parameters,
                    strength_names=(),
                    interests=(),
                    parameter="",
                )
            )
        processes = [
            own._replace(
                signal=False,
                scales=[*own.scales, *factors.get(Process(part.label or label, own.name, own.signal), ())],
            )
            for own in part.processes
        ]
        return part.with_processes(processes, used)

    return _with_each(model, of)


def unclipped(model: Any) -> Any:
    """The model in which a negative total has zero density, also where Combine would count it as zero."""

    def of(_: str, part: Any) -> Any:
        if not isinstance(part, TemplateModel) or not any(c.clip for c in part.whole_spec.channels):
            return part
        channels = [replace(channel, clip=False) for channel in part.whole_spec.channels]
        return part.with_spec(replace(part.whole_spec, channels=channels))

    return _with_each(model, of)


def separated(model: Any, names: Sequence[str], lowest: Mapping[str, float]) -> Any:
    """The model in which a shape whose yield is a sum over these parameters is a process for each term.

    No term may be negative, given the ``lowest`` value of each parameter.
    """

    def is_positive(term: Term) -> bool:
        return is_never_negative(term, lambda name: lowest.get(name, -1.0))

    def parts(process: Any) -> list[Any]:
        factors = [factor for term in _terms(process) for factor in operands(term, "*")]
        varied = [factor for factor in factors if not set(names).isdisjoint(names_in(factor))]
        summands = operands(varied[0], "+") if len(varied) == 1 and process.is_formula else []
        plain = all(_without([term], name) is not None for term in summands for name in names)
        if len(summands) < 2 or not plain or not all(map(is_positive, summands)):
            return [process]
        common = [factor for factor in factors if factor is not varied[0]]
        labels = (", ".join(names_in(term)) or "constant" for term in summands)
        pairs = zip(labels, summands, strict=True)
        return [process._replace(name=f"{process.name} ({k})", scales=[*common, term]) for k, term in pairs]

    def of(_: str, part: Any) -> Any:
        if isinstance(part, TemplateModel):
            return part
        processes = [own for process in part.processes for own in parts(process)]
        return part if len(processes) == len(part.processes) else part.with_processes(processes, {})

    return _with_each(model, of)


def is_plain_factor(model: Any, name: str) -> bool:
    """Whether a parameter does nothing but multiply yields that are not negative."""
    for _, part in _parts(model):
        if isinstance(part, TemplateModel):
            samples = (sample for channel in part.whole_spec.channels for sample in channel.samples)
            if name in part.parameters and not all(_is_plain_in(sample, name) for sample in samples):
                return False
        elif name in part.names_outside_terms or any(
            _without(_terms(own), name) is None for own in part.processes
        ):
            return False
    return True


def scaled_by(model: Any, name: str) -> list[Process]:
    """The processes that have a parameter among their factors."""
    found = []
    for label, part in _parts(model):
        if isinstance(part, TemplateModel):
            pairs = ((c, sample) for c in part.whole_spec.channels for sample in c.samples)
            found += [_process(c, sample) for c, sample in pairs if _uses(sample, name)]
        else:
            chosen = (own for own in part.processes if name in names_in(*_terms(own)))
            found += [Process(part.label or label, own.name, own.signal) for own in chosen]
    return found


def with_strength(model: Any, name: str) -> Any | None:
    """A model without a signal, with a plain factor as its strength. None if it can't take that form."""

    def of(_: str, part: Any) -> Any:
        if isinstance(part, TemplateModel):
            return part.with_spec(_linear_spec(part.whole_spec, name))
        processes = []
        for own in part.processes:
            others = [scale for scale in own.scales if not isinstance(scale, Formula | str | float)]
            is_signal = name in names_in(*_terms(own))
            rest = [*(_without(_terms(own), name) or ()), *others]
            processes.append(own._replace(signal=True, scales=rest) if is_signal else own)
        signals = [own for own in processes if own.signal]
        if len(signals) > 1 and not all(own.is_formula for own in signals):
            raise _NotLinearError
        return part.with_processes(processes, {}, without=name)

    try:
        return _with_each(model, of)
    except _NotLinearError:
        return None


class _NotLinearError(Exception):
    pass


class _Labelled(NamedTuple):
    label: str
    part: Any


def _parts(model: Any, label: str = "") -> Iterator[tuple[str, Any]]:
    """The template and unbinned models within a model, each with its label."""
    if isinstance(model, _Labelled):
        yield model
    elif alternatives := getattr(model, "alternatives", None):
        for alternative in alternatives.values():
            yield from _parts(alternative, label)
    elif hasattr(model, "every_part"):
        for own, part in model.every_part.items():
            yield from _parts(part, f"{label} {own}".strip())
    else:
        yield label, _with_rates(model)


def _with_each(model: Any, change: Callable[[str, Any], Any], label: str = "") -> Any:
    if getattr(model, "alternatives", None):
        return model.with_each(lambda alternative: _with_each(alternative, change, label))
    if hasattr(model, "every_part"):
        parts = {k: _with_each(part, change, f"{label} {k}".strip()) for k, part in model.every_part.items()}
        return model.with_parts(parts, model.masked_parts)
    return change(label, _with_rates(model))


def _with_rates(model: Any) -> Any:
    if isinstance(model, CountingModel):
        return TemplateModel(as_spec(model))
    if not isinstance(model, TemplateModel) and not hasattr(model, "processes"):
        raise InputError(
            f"a {type(model).__name__} has no processes to scale; give it its parameter of interest where it "
            "is built"
        )
    return model


def _process(channel: Channel, sample: Sample) -> Process:
    rows = () if channel.labels is None else tuple(map(str, channel.labels))
    return Process(channel.name, sample.name, sample.signal, channel_size(channel), rows)


def _scaled(sample: Sample, factors: Sequence[Term]) -> Sample:
    # The kernels take a number as a formula that holds it.
    terms = [term if isinstance(term, Formula | str) else Formula("*", (term, 1.0)) for term in factors]
    if all(factor == 1 for factor in factors):
        return replace(sample, signal=False)
    factor = (
        Scale(terms[0]) if all(term is terms[0] or term == terms[0] for term in terms) else BinScale(terms)
    )
    return replace(sample, signal=False, modifiers=[*sample.modifiers, factor])


def _terms(process: Any) -> list[Term]:
    return [scale for scale in process.scales if isinstance(scale, Formula | str | float)]


def _without(terms: Sequence[Term], name: str) -> list[Term] | None:
    """The other factors of a product. None unless the name is absent or one factor of a positive product."""
    if name not in names_in(*terms):
        return list(terms)
    factors = [factor for term in terms for factor in operands(term, "*")]
    others = [factor for factor in factors if factor != name]
    negative = any(not isinstance(factor, Formula | str) and factor < 0 for factor in others)
    return None if len(others) != len(factors) - 1 or name in names_in(*others) or negative else others


def _uses(sample: Sample, name: str) -> bool:
    return any(name in parameters_of(modifier) for modifier in sample.modifiers)


def _factors_by_bin(sample: Sample) -> list[list[Term]]:
    common = [modifier.factor for modifier in sample.modifiers if isinstance(modifier, Scale)]
    own = [modifier.parameters for modifier in sample.modifiers if isinstance(modifier, BinScale)]
    return [[*common, *filter(None, (each[k] for each in own))] for k in range(np.size(sample.nominal))]


def _is_plain_in(sample: Sample, name: str) -> bool:
    kinds = {type(modifier) for modifier in sample.modifiers if name in parameters_of(modifier)}
    return not kinds or (
        kinds <= {Scale, BinScale}
        and not _is_interference(sample)
        and all(_without(factors, name) is not None for factors in _factors_by_bin(sample))
    )


def _is_interference(sample: Sample) -> bool:
    """Whether more of its yields are negative than the weights of simulated events would explain."""
    nominal = np.ravel(sample.nominal)
    return bool(-nominal[nominal < 0].sum() > _NEGATIVE_SHARE * nominal[nominal > 0].sum())


def _linear_spec(spec: Spec, name: str) -> Spec:
    parameters = {key: prior for key, prior in spec.parameters.items() if key != name}
    groups = {group: [n for n in names if n != name] for group, names in spec.groups.items()}
    channels = []
    for channel in spec.channels:
        samples = [part for sample in channel.samples for part in _linear_samples(sample, name)]
        # A pooled error stays linear in the strength only if the signal has a parameter of its own.
        shared = {n: f"{n}_{name}" for n in sorted(_pooled(samples, True) & _pooled(samples, False))}
        for old, new in shared.items():
            parameters[new] = parameters[old]
            for members in groups.values():
                members += [new] * (old in members)
        samples = [
            replace(s, modifiers=[renamed(m, shared) for m in s.modifiers]) if s.signal and shared else s
            for s in samples
        ]
        channels.append(replace(channel, samples=samples))
    return replace(
        spec, channels=channels, parameters=parameters, groups=groups, strength_names=[name], parameter=name
    )


def _pooled(samples: Sequence[Sample], signal: bool) -> set[str]:
    modifiers = (m for sample in samples if sample.signal == signal for m in sample.modifiers)
    return {name for m in modifiers if isinstance(m, PooledError) for name in parameters_of(m)}


def _linear_samples(sample: Sample, name: str) -> list[Sample]:
    """The sample as a signal where the strength multiplies it, and as a background in its other bins."""
    if not _uses(sample, name):
        return [sample]

    def rest(term: Any) -> Any:
        kept = term and product(_without([term], name) or ())
        return kept if isinstance(kept, Formula | str | None) else Formula("*", (kept, 1.0))

    def without(modifier: Any) -> Any:
        if isinstance(modifier, BinScale):
            return modifier._replace(parameters=list(map(rest, modifier.parameters)))
        return Scale(rest(modifier.factor)) if isinstance(modifier, Scale) else modifier

    modifiers = [without(m) for m in sample.modifiers if not (isinstance(m, Scale) and m.factor == name)]
    scaled = np.array([name in names_in(*factors) for factors in _factors_by_bin(sample)])
    if scaled.all():
        return [replace(sample, modifiers=modifiers, signal=True)]
    if sample.renormalise or not all(isinstance(m, Scale | BinScale | LogNormal) for m in modifiers):
        raise _NotLinearError
    nominal = np.ravel(sample.nominal)
    return [
        replace(sample, nominal=nominal * scaled, modifiers=modifiers, signal=True),
        replace(sample, name=f"{sample.name} (not scaled)", nominal=nominal * ~scaled, modifiers=modifiers),
    ]
