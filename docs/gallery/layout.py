"""What the gallery's entries share."""

import refprior as rp
from refprior.display.plots.figures import new_figure

PRIORS = {"method1": "Method 1", "method2": "Method 2", "flat": "flat"}
LINES = {"method1": "-", "method2": "--", "flat": ":"}


def one_bin(error=0.2, background=1.0, signal_error=None):
    """Unit signal yield and this background, with relative errors."""
    signal = rp.Gamma(1.0, error if signal_error is None else signal_error)
    return rp.CountingModel(signal, rp.Gamma(background, error * background))


def panels(columns=2, **shared):
    figure = new_figure(9.0, 3.3)
    return figure, figure.subplots(1, columns, **shared)


def limits(model, counts, credibility=0.95, prior="method1"):
    return [rp.posterior(model, n, prior).upper_limit(credibility) for n in counts]


def table(header, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows))
