"""Computed priors in files."""

import json
import math
import reprlib
from typing import Any

import numpy as np

from refprior.display.report import strict_json
from refprior.display.writing import write_atomically
from refprior.engines.tabulated import PriorTable, TabulatedPrior, tabulate_prior
from refprior.errors import InputError
from refprior.inference.marginal_prior import MarginalPrior
from refprior.io.files import PathLike, parse_json, read_text
from refprior.numerics.arrays import Floats
from refprior.numerics.axis import Unbounded

FORMAT, VERSION = "refprior prior", 1
_MOST_BYTES = 2**23
_FEWEST_NODES = 6


def save_prior(prior: MarginalPrior, path: PathLike, strengths: tuple[float, float] | None = None) -> None:
    """Write a computed prior, with its error, to a JSON file.

    Parameters
    ----------
    prior
        From `refprior.prior`.
    strengths
        The range to tabulate; power laws continue the table beyond it. By default the range is
        several decades on both sides of the strength that the model is first sensitive to.
    """
    if not isinstance(prior, MarginalPrior):
        raise InputError(f"prior is {reprlib.repr(prior)}; give the result of refprior.prior(model, ...)")
    engine = prior.engine
    if engine.prior.name == "method1" and engine.model.nuisance_names:
        raise InputError(
            "a Method 1 prior is conditional on the nuisances, and the data reweight them, so no function of "
            "the strength alone gives its posterior; save prior='method2', or use 'method1' directly"
        )
    if engine.prior.name in ("flat", "user"):
        raise InputError(f"a {engine.prior.title} is not computed, so there is nothing to save")
    table = tabulate_prior(engine, prior.sampling, engine.prior.title, strengths)
    document = {
        "format": FORMAT,
        "version": VERSION,
        "method": table.method,
        "model": table.model,
        "support": [table.axis.low, table.axis.high],
        "scale": table.axis.scale,
        "strengths": table.axis.value(table.nodes),
        "log_densities": table.logs,
        "errors": table.errors,
    }
    try:
        write_atomically(path, json.dumps(strict_json(document), indent=1) + "\n")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None


def load_prior(path: PathLike) -> TabulatedPrior:
    """Read a file from `save_prior`. Pass the result as ``prior=``."""
    document = parse_json(read_text(path, _MOST_BYTES), path)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(
            f'{path}: not a saved prior, which has "format": "{FORMAT}"; write one with save_prior'
        )
    if document.get("version") != VERSION or document["version"] is True:
        raise InputError(
            f"{path}: the version is {reprlib.repr(document.get('version'))}, and this refprior reads "
            f"version {VERSION}; upgrade refprior, or save the prior again"
        )

    def fault(key: str, demand: str) -> InputError:
        found = f"is {reprlib.repr(document[key])}" if key in document else "is missing"
        return InputError(f"{path}: {key} {found}; it must be {demand}")

    fields = {
        "format",
        "version",
        "method",
        "model",
        "support",
        "scale",
        "strengths",
        "log_densities",
        "errors",
    }
    if unknown := sorted(document.keys() - fields):
        raise InputError(f"{path}: {reprlib.repr(unknown[0])} is not a field of a saved prior; remove it")
    for key in ("method", "model"):
        if not isinstance(document.get(key), str):
            raise fault(key, "text")
    support, scale = _numbers(document.get("support")), _numbers([document.get("scale")])
    if len(support) != 2 or not support[0] < support[1]:
        raise fault("support", 'two increasing numbers, "-inf" or "inf"')
    if not (scale.size and 0 < scale[0] < math.inf):
        raise fault("scale", "a positive number")
    axis = Unbounded(float(support[0]), float(support[1]), float(scale[0]))
    nodes = axis.position(_numbers(document.get("strengths")))
    if len(nodes) < _FEWEST_NODES or not np.isfinite(nodes).all() or (np.diff(nodes) <= 0).any():
        raise fault("strengths", f"at least {_FEWEST_NODES} increasing numbers inside the support")
    logs, errors = _numbers(document.get("log_densities")), _numbers(document.get("errors"))
    if logs.shape != nodes.shape or not (abs(logs) < 1e100).all():
        raise fault("log_densities", "one finite number for each strength")
    if errors.shape != nodes.shape or not ((errors >= 0) & (errors < 1e100)).all():
        raise fault("errors", "one finite number for each strength, none of them negative")
    return TabulatedPrior(PriorTable(axis, nodes, logs, errors, document["method"], document["model"]))


def _numbers(values: Any) -> Floats:
    """A JSON list of numbers as an array, and anything else as an empty one."""
    if not isinstance(values, list) or not all(
        type(v) in (int, float) or v in ("inf", "-inf") for v in values
    ):
        return np.empty(0)
    return np.array([float(str(value)) for value in values])
