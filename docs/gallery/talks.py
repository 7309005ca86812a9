"""The figures and the table of the two talks."""

import numpy as np
from layout import LINES, PRIORS, limits, one_bin, panels, table

import refprior as rp
from refprior.studies.frequentist import classical_limit, cls_limit
from refprior.studies.replication import replicate
from refprior.studies.unified import feldman_cousins

METHODS = ("method1", "method2")
COUNT = "Observed events"
STRENGTH = "Signal strength σ"


def priors():
    """Marginal priors.

    Each is scaled to 1 at σ = 1. Method 1's falls as 1/√σ whatever the uncertainty. Method 2's ends
    up falling as 1/σ, because an uncertain signal yield limits what more events can tell.
    """
    figure, (left, right) = panels()
    near, far = np.linspace(0, 10, 101), np.geomspace(0.01, 1000, 81)
    for colour, error in enumerate((0.2, 0.5, 0.82)):
        for method in METHODS:
            prior = rp.prior(one_bin(error), method)
            style = {"color": f"C{colour}", "linestyle": LINES[method]}
            left.plot(near, prior(near) / prior(1.0), label=f"{PRIORS[method]}, δ = {error}", **style)
            right.loglog(far, prior(far) / prior(1.0), **style)
    left.set(xlabel=STRENGTH, ylabel="Prior density", xlim=(0, 10), ylim=(0, None))
    right.set(xlabel=STRENGTH)
    left.legend()
    return figure


def posteriors():
    """Marginal posteriors.

    Solid lines are Method 1 and dashed ones Method 2. They can hardly be told apart at 20%.
    """
    figure, axes = panels(sharey=True)
    strengths = np.linspace(0, 20, 300)
    for panel, error in zip(axes, (0.2, 0.82), strict=True):
        for colour, count in enumerate((0, 1, 4, 10)):
            for method in METHODS:
                density = rp.posterior(one_bin(error), count, method).pdf(strengths)
                label = f"n = {count}" if method == "method1" else None
                panel.plot(strengths, density, LINES[method], color=f"C{colour}", label=label)
        panel.set(title=f"δ = {error}", xlabel=STRENGTH, xlim=(0, 20), ylim=(0, 0.8))
    axes[0].set(ylabel="Posterior density")
    axes[0].legend()
    return figure


def limits_against_count():
    """Limits and central intervals against the count.

    Lines are Method 1 and points Method 2.
    """
    figure, axes = panels()
    counts = np.arange(21)
    for panel, error in zip(axes, (0.82, 0.2), strict=True):
        model = one_bin(error)
        panel.fill_between(
            counts,
            limits(model, counts, 0.16),
            limits(model, counts, 0.84),
            color="0.88",
            label="68% central",
        )
        for colour, credibility in enumerate((0.95, 0.68)):
            panel.plot(
                counts, limits(model, counts, credibility), f"C{colour}", label=f"{credibility:.0%} limit"
            )
            panel.plot(counts, limits(model, counts, credibility, "method2"), f"C{colour}o")
        panel.set(title=f"δ = {error}", xlabel=COUNT, ylabel=STRENGTH, ylim=(0, None), xticks=counts[::5])
    axes[0].legend()
    return figure


def method_difference():
    """The difference between the methods.

    Method 1's upper limit less Method 2's, as a percentage of Method 1's.
    """
    figure, axes = panels(sharey=True)
    counts = np.arange(21)
    for panel, credibility in zip(axes, (0.68, 0.95), strict=True):
        for error in (0.2, 0.5, 0.82):
            first, second = (np.array(limits(one_bin(error), counts, credibility, m)) for m in METHODS)
            panel.plot(counts, 100 * (1 - second / first), "o-", label=f"δ = {error}")
        panel.set(title=f"{credibility:.0%} limits", xlabel=COUNT, xticks=counts[::5])
    axes[0].set(ylabel="Difference (%)")
    axes[0].legend()
    return figure


def limits_against_background():
    """Limits against the mean background.

    With no events the reference limit rises with the background, towards the flat prior's. With more
    it falls, and levels off instead of going to zero.
    """
    figure, axes = panels()
    backgrounds = 15 * np.linspace(0, 1, 50) ** 2
    for panel, error in zip(axes, (0.2, 0.5), strict=True):
        for count in (10, 5, 2, 1, 0):
            values = [rp.posterior(one_bin(error, b), count).upper_limit() for b in backgrounds]
            panel.plot(backgrounds, values, label=f"n = {count}")
        panel.set(
            title=f"δ = {error}",
            xlabel="Mean background",
            ylabel="95% upper limit",
            xlim=(0, 15),
            ylim=(0, None),
        )
    axes[0].legend()
    return figure


def limits_against_uncertainty():
    """Limits against the uncertainties.

    The mean background is 5 and the other uncertainty is 20%. Solid lines are Method 1, dashed ones
    Method 2 and dotted ones a flat prior, whose limit diverges as the signal yield's uncertainty
    nears 100%.
    """
    figure, axes = panels()
    errors = np.linspace(0, 0.8, 21)
    families = [one_bin(e, 5, 0.2) for e in errors], [one_bin(0.2, 5, e) for e in errors]
    for panel, models, name in zip(axes, families, ("background", "signal yield"), strict=True):
        for colour, count in enumerate((10, 5, 0)):
            for prior, line in LINES.items():
                values = [rp.posterior(model, count, prior).upper_limit() for model in models]
                label = f"n = {count}" if prior == "method1" else None
                panel.plot(errors, values, line, color=f"C{colour}", label=label)
        panel.set(xlabel=f"Relative uncertainty of the {name}", ylabel="95% upper limit", xlim=(0, 0.8))
    axes[0].set(ylim=(0, None))
    axes[1].set(yscale="log")
    axes[1].legend()
    return figure


def constructions():
    """The 90% constructions against the background.

    There are no uncertainties, so CLs equals the flat-prior limit. The classical limit falls to zero,
    and beyond that its interval is empty.
    """
    figure, axes = panels()
    backgrounds = 10 * np.linspace(0, 1, 150) ** 1.5
    models = [one_bin(0, b) for b in backgrounds]
    for panel, count in zip(axes, (0, 3), strict=True):
        curves = {
            "Reference": [rp.posterior(model, count).upper_limit(0.9) for model in models],
            "CLs and flat": [cls_limit(model, count, 0.9) for model in models],
            "Feldman–Cousins": [feldman_cousins(count, b)[1] for b in backgrounds],
            "Classical": [classical_limit(model, count, 0.9) or np.nan for model in models],
        }
        for label, values in curves.items():
            panel.plot(backgrounds, values, label=label)
        panel.set(
            title=f"n = {count}", xlabel="Background", ylabel="90% upper limit", xlim=(0, 10), ylim=(0, None)
        )
    axes[1].legend()
    return figure


def replication():
    """Replication of the measurement.

    Each repetition has its own background and signal yield, drawn from their priors with δ = 0.2. Left: the
    95% limit's coverage, exact for one measurement and from toys for more. Right: the posterior
    closes in on the true strength, 2, in one simulated sequence.
    """
    figure, (left, right) = panels()
    repeats = (1, 2, 3, 5, 10, 20, 50)
    for colour, strength in enumerate((2, 5)):
        for method, marker, tolerance, shift in (
            ("method1", "o", 0.007, 0.96),
            ("method2", "s", 0.003, 1.04),
        ):
            found = replicate(
                one_bin(), strength, repeats, prior=method, tolerance=tolerance, seed=colour, workers=1
            )
            left.errorbar(
                np.multiply(repeats, shift),
                found.coverage,
                [value.error for value in found.coverage],
                fmt=f"C{colour}{marker}",
                fillstyle="full" if method == "method1" else "none",
                label=f"σ = {strength}, {PRIORS[method]}",
            )
    left.axhline(0.95, color="0.5", linestyle="--")
    left.set(xscale="log", xlabel="Repetitions", ylabel="Coverage")
    left.legend()

    model, rng, strengths = one_bin(), np.random.default_rng(4), np.linspace(0, 6, 400)
    counts = [model.simulate(2.0, model.draw_nuisances(2.0, rng), rng)[0] for _ in range(100)]
    for k in (1, 5, 20, 100):
        joint = rp.CountingModel(rp.Gamma([1.0] * k, 0.2), rp.Gamma(1.0, 0.2))
        right.plot(strengths, rp.posterior(joint, counts[:k]).pdf(strengths), label=f"{k} measured")
    right.axvline(2, color="0.5", linestyle="--")
    right.set(xlabel=STRENGTH, ylabel="Posterior density", xlim=(0, 6), ylim=(0, None))
    right.legend()
    return figure


def intrinsic_loss():
    """The construction of intrinsic intervals.

    The 95% interval (shaded) holds the strengths of least expected loss (solid) that together have 95% of
    the posterior (dashed, arbitrary scale). Here δ = 0.2.
    """
    figure, axes = panels()
    for panel, count, reach in zip(axes, (1, 10), (8, 28), strict=True):
        post, strengths = rp.posterior(one_bin(), count), np.linspace(0, reach, 200)
        loss, density, interval = post.expected_loss(strengths), post.pdf(strengths), post.interval(0.95)
        panel.axvspan(*interval, color="0.9")
        panel.axhline(post.expected_loss(interval.high), color="0.5", linewidth=0.8)
        panel.plot(strengths, loss)
        panel.plot(strengths, 0.9 * loss.max() * density / density.max(), "--")
        panel.set(
            title=f"n = {count}", xlabel=STRENGTH, ylabel="Expected loss", xlim=(0, reach), ylim=(0, None)
        )
    return figure


def intrinsic_intervals():
    """Intrinsic intervals and their coverage.

    The 95% intervals with δ = 0.2. The coverage is averaged over the priors of the yields.
    """
    figure, (left, right) = panels()
    counts, strengths = np.arange(21), np.linspace(0, 20, 1000)
    found = [rp.posterior(one_bin(), n).interval(0.95) for n in counts]
    left.vlines(counts, *zip(*found, strict=True), linewidth=3)
    left.plot(counts, [interval.estimate for interval in found], "ko", label="intrinsic estimate")
    left.set(xlabel=COUNT, ylabel=STRENGTH, xticks=counts[::5], ylim=(0, None))
    left.legend(loc="upper left")
    right.plot(strengths, rp.coverage(one_bin(), strengths, "intrinsic").coverage)
    right.axhline(0.95, color="0.5", linestyle="--")
    right.set(xlabel="True strength", ylabel="Coverage", xlim=(0, 20))
    return figure


# Background and signal yield, each as a mean and its uncertainty.
TABLE_ROWS = (
    *((1, 0, 1, 0), (1, 0.2, 1, 0.2), (1, 0.2, 1, 0.4), (1, 0.2, 1, 0.6)),
    *((1, 0.2, 1, 0.2), (1, 0.2, 2, 0.8), (1, 0.2, 3, 1.8)),
    *((1, 0.2, 1, 0.2), (1, 0.4, 1, 0.2), (1, 0.6, 1, 0.2), (1, 0.8, 1, 0.2)),
    *((1, 0.2, 1, 0.2), (2, 0.4, 1, 0.2), (3, 0.6, 1, 0.2), (4, 0.8, 1, 0.2)),
)
MISPRINTS = {
    "z_brc": {3: 3.03, 4: 2.86, 6: 2.96, 7: 2.63},
    "z_hpd": {3: 4.25, 4: 4.18, 6: 4.16, 7: 3.95},
    "z_pp": {9: 4.45, 10: 4.03, 11: 3.70},
}


def significance_table():
    """The significance table.

    Ten events are observed in every row. Where Demortier differs by more than 0.015, our value is bold
    and his is in brackets. Rows 3 and 6, and rows 4 and 7, differ only in the unit of σ, so their
    significances must be equal; as printed they are not. Z_PP in rows 9 to 11 is the tail of a negative
    binomial distribution, which any statistics library confirms. His eleven values are all too high.
    """
    rows = []
    for row, (background, background_error, signal, signal_error) in enumerate(TABLE_ROWS, start=1):
        model = rp.CountingModel(rp.Gamma(signal, signal_error), rp.Gamma(background, background_error))
        found = rp.significance(model, 10)
        cells = [str(row), f"{background:.1f} ± {background_error:.1f}", f"{signal:.1f} ± {signal_error:.1f}"]
        for name in ("d1", "d2", "brc", "z_brc", "z_hpd", "z_pp"):
            text, printed = f"{getattr(found, name):.2f}", MISPRINTS.get(name, {}).get(row)
            cells.append(f"**{text}** ({printed:.2f})" if printed else text)
        rows.append(cells)
    return table(("", "Background", "Signal yield", "d1", "d2", "BRC", "Z_BRC", "Z_HPD", "Z_PP"), rows)


def fifty_bins():
    """A simulated 50-bin measurement.

    Prosper analyses one channel of D0's single-top measurement: about 500 counts in 50 bins. Those
    inputs are not available, so **these data are simulated**, at a true strength of 3, with invented
    yields of the same size: 15% uncertainty on each background and 20% on each signal yield.
    """
    figure, (left, right) = panels()
    edges = np.linspace(0, 1, 51)
    background, signal = 0.02 + np.exp(-3.5 * edges[1:]), np.exp(1.2 * edges[1:])
    background, signal = 465 * background / background.sum(), 11 * signal / signal.sum()
    model = rp.CountingModel(rp.Gamma(signal, 0.2 * signal), rp.Gamma(background, 0.15 * background))
    rng = np.random.default_rng(1)
    counts = model.simulate(3.0, model.draw_nuisances(3.0, rng), rng)
    left.stairs(background + 3 * signal, edges, fill=True, color="C1", label="signal at σ = 3")
    left.stairs(background, edges, fill=True, color="C0", label="background")
    left.plot(edges[1:] - 0.01, counts, "ko", label=f"{counts.sum():.0f} simulated events")
    left.set(xlabel="Discriminant", ylabel="Events", xlim=(0, 1))
    left.legend()
    strengths = np.linspace(0, 8, 300)
    for prior, name in PRIORS.items():
        post = rp.posterior(model, counts, prior)
        low, high = post.interval(0.68, "central")
        right.plot(strengths, post.pdf(strengths), LINES[prior], label=f"{name}: [{low:.2f}, {high:.2f}]")
    right.set(xlabel=STRENGTH, ylabel="Posterior density", xlim=(0, 8), ylim=(0, None))
    right.legend(title="68% central")
    return figure


ENTRIES = (
    priors,
    posteriors,
    limits_against_count,
    method_difference,
    limits_against_background,
    limits_against_uncertainty,
    constructions,
    replication,
    intrinsic_loss,
    intrinsic_intervals,
    significance_table,
    fifty_bins,
)
