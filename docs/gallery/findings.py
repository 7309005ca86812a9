"""Coverage, the two search procedures, and the open questions of the 2009 talk."""

import numpy as np
from layout import LINES, PRIORS, one_bin, panels, table

import refprior as rp
from refprior.studies.comparison import compare_losses
from refprior.studies.discovery import discovery_strength

TRUTH = "True strength"


def limit_coverage():
    """Coverage of the 95% upper limit.

    Left: averaged over the priors of the yields, with δ = 0.2. Right: Method 1 when the true yields are
    fixed, at their means or with one of them a standard deviation low.
    """
    figure, (left, right) = panels(sharey=True)
    strengths = np.linspace(0, 20, 1000)
    for prior, name in PRIORS.items():
        left.plot(
            strengths, rp.coverage(one_bin(), strengths, prior=prior).coverage, LINES[prior], label=name
        )
    truths = {
        "means": {},
        "background 0.8": {"background[bin 1]": 0.8},
        "signal yield 0.8": {"signal[bin 1]": 0.8},
    }
    for label, nuisances in truths.items():
        found = rp.coverage(one_bin(), strengths, ensemble="fixed", nuisances=nuisances)
        right.plot(strengths, found.coverage, label=label)
    for panel in (left, right):
        panel.axhline(0.95, color="0.5", linestyle="--")
        panel.set(xlabel=TRUTH, xlim=(0, 20))
        panel.legend(loc="lower right", ncols=3, columnspacing=1)
    left.set(ylabel="Coverage", ylim=(0.85, 1.005))
    return figure


def coverage_table():
    """Coverage in figures.

    The least and the mean coverage over 2,000 true strengths from 0.01 to 20, averaged over the priors of the
    yields. The background is given in each heading, and the signal yield has the same relative uncertainty.
    """
    strengths = np.linspace(0.01, 20, 2000)
    models = {
        "0": one_bin(0, 0),
        "1": one_bin(0),
        "1 ± 0.2": one_bin(),
        "10 ± 2": one_bin(0.2, 10),
        "1 ± 0.5": one_bin(0.5),
    }
    regions = {
        "95% limit, Method 1": ("upper", 0.95, "method1"),
        "95% limit, Method 2": ("upper", 0.95, "method2"),
        "95% limit, flat": ("upper", 0.95, "flat"),
        "68% central": ("central", 0.68),
        "68% HPD": ("hpd", 0.68),
        "68% intrinsic": ("intrinsic", 0.68),
        "95% intrinsic": ("intrinsic", 0.95),
    }
    rows = []
    for name, region in regions.items():
        curves = (rp.coverage(model, strengths, *region).coverage for model in models.values())
        rows.append([name, *(f"{min(curve):.3f}, {np.mean(curve):.3f}" for curve in curves)])
    return table(("", *models), rows)


def search_procedures():
    """The two search procedures.

    The reference search uses the rule `intrinsic`. The background is 3.2, and both yields are
    known. Left: the usual levels, a 95% limit or after a 5σ discovery a 68% interval. Right: a 90% limit or
    a 90% interval, where any shortfall of the frequentist procedure is due to flip-flopping alone. Its
    interval is empty when no event is seen.
    """
    figure, axes = panels()
    model, strengths = one_bin(0, 3.2), np.linspace(0, 35, 1200)
    for panel, limit, interval in zip(axes, (0.95, 0.9), (0.68, 0.9), strict=True):
        for kind, label in (("search", "reference"), ("frequentist-search", "frequentist")):
            found = rp.coverage(
                model, strengths, kind, limit, interval_credibility=interval, rule="intrinsic"
            )
            panel.plot(strengths, found.coverage, linewidth=1, label=label)
        for level in {limit, interval}:
            panel.axhline(level, color="0.5", linestyle="--")
        panel.set(xlabel=TRUTH, ylabel="Coverage", xlim=(0, 35))
    axes[0].legend()
    return figure


def discovery_table():
    """What a discovery takes.

    For each rule at its default threshold: the false-discovery rate, and the true strength that is discovered
    in half the experiments. The rule `confirmed` is the default.
    """
    rows = []
    for background, error, signal_error in (
        *((1, 0, 0), (1, 0.2, 0.1), (1, 0.2, 0.2), (1, 0.2, 0.3)),
        *((100, 0, 0), (100, 0.1, 0.1), (1, 1, 0), (10, 0.5, 0), (100, 0.3, 0)),
    ):
        model = one_bin(error, background, signal_error)
        row = [f"{background} ± {background * error:g}", f"1 ± {signal_error}"]
        for rule in ("intrinsic", "confirmed", "calibrated"):
            rate = rp.coverage(model, [0], "search", rule=rule).false_discovery_rate
            row += [
                f"{rate:.1e}" if rate > 1e-15 else "< 1e-15",
                f"{discovery_strength(model, rule=rule).strength:.1f}",
            ]
        rows.append(row)
    return table(
        (
            "Background",
            "Signal yield",
            "Intrinsic rule: rate",
            "strength",
            "Confirmed rule: rate",
            "strength",
            "Calibrated rule: rate",
            "strength",
        ),
        rows,
    )


def losses():
    """Marginal, conditional and profile loss.

    Left: ten events on a background of 1 ± 0.2. Right: no excess at all, 1,000 events on a background of
    1,000, with a known signal yield. The dashed line marks decisive evidence.
    """
    figure, (left, right) = panels()
    errors = np.linspace(0, 0.6, 13)
    cases = (
        (left, [one_bin(0.2, 1, e) for e in errors], 10),
        (right, [one_bin(e / 3, 1000, 0) for e in errors], 1000),
    )
    for (panel, models, count), scale, name in zip(
        cases, (1, 1 / 3), ("signal yield", "background"), strict=True
    ):
        found = [compare_losses(model, count).significances for model in models]
        for loss, line in (("marginal", "-"), ("conditional", "-"), ("profile", "o")):
            panel.plot(scale * errors, [each[loss].brc for each in found], line, label=loss)
        panel.axhline(np.log(1000), color="0.5", linestyle="--")
        panel.set(xlabel=f"Relative uncertainty of the {name}", ylabel="BRC", ylim=(0, None))
    right.legend()
    return figure


def brc_against_uncertainty():
    """Does the BRC always fall as uncertainties grow?

    The BRC relative to its value with known yields, as one uncertainty grows from zero. Each curve is
    labelled with the count and the mean background.
    """
    figure, (left, right) = panels(sharey=True)
    errors = np.linspace(0, 1, 26)
    for count, background in ((10, 1), (3, 1), (0, 3), (5, 10), (130, 100)):
        for panel, build in ((left, lambda e, b: one_bin(e, b, 0)), (right, lambda e, b: one_bin(0, b, e))):
            values = np.array([rp.significance(build(e, background), count).brc for e in errors])
            panel.plot(errors, values / values[0], label=f"{count} on {background}")
    for panel, name in ((left, "background"), (right, "signal yield")):
        panel.axhline(1, color="0.5", linestyle="--")
        panel.set(xlabel=f"Relative uncertainty of the {name}", xlim=(0, 1))
    left.set(ylabel="BRC / BRC with known yields", ylim=(0, None))
    right.legend(ncols=2)
    return figure


ENTRIES = (
    limit_coverage,
    coverage_table,
    search_procedures,
    discovery_table,
    losses,
    brc_against_uncertainty,
)
