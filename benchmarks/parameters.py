"""Signed, quadratic and several parameters of interest, beside a strength and beside NumPyro's NUTS.

NUTS samples the same posterior. Its time is scaled to the errors that we reach on the limits, and holds no
compilation. With --nuts this Python needs JAX, NumPyro and pyhf.
"""

import harness  # isort: skip

import itertools
import json
import time

import numpy as np

import refprior as rp
from refprior.models.priors import Normal
from refprior.models.template.spec import Channel, LogNormal, Sample, Spec

WORKSPACES = {
    "sbottom": ("atlas_sbottom_regionA/BkgOnly.json", "patch.sbottom_1300_205_60.json"),
    "3L": ("atlas_3L_eRJR/BkgOnly.json", "patchset.json"),
}
FOUR_TOPS, PAIR = "roofit/multipoi/pyhf/tttt-prod_workspace.json", ("mu_signal", "NF_ttW")
ROWS = ("one", "two", "twenty")
SEEDS = itertools.count()


def limits(model, observed, prior, **options):
    """Every parameter's 95% upper limit."""
    options = {"prior": prior, "seed": next(SEEDS), "workers": 1, **options}
    if len(model.parameters_of_interest) < 2:
        return [rp.posterior(model, observed, **options).upper_limit()]
    joint = rp.joint_posterior(model, observed, **options)
    return [joint[name].upper_limit() for name in joint]


def nuts_seconds(log_density, start, ours, probability, draws):
    """The time that NUTS needs for the errors of our limits, which are on the first coordinates."""
    import jax
    from numpyro.diagnostics import effective_sample_size
    from numpyro.infer import NUTS

    kernel, warmup = NUTS(potential_fn=lambda x: -log_density(x)[0]), min(draws // 2, 1000)
    initial = kernel.init(jax.random.PRNGKey(0), warmup, start, model_args=(), model_kwargs={})

    def step(state, _):
        state = kernel.sample(state, (), {})
        return state, log_density(state.z)[1]

    chain = (
        jax.jit(lambda first: jax.lax.scan(step, first, length=warmup + draws)[1]).lower(initial).compile()
    )
    begun = time.process_time()
    values = np.asarray(chain(initial))[warmup:]
    seconds, shortfalls = time.process_time() - begun, []
    for own, limit in zip(values.T, ours, strict=True):
        beyond = (own > np.quantile(own, probability))[None].astype(float)
        spread = np.sqrt(probability * (1 - probability) / effective_sample_size(beyond))
        low, middle, high = np.quantile(own, np.clip(probability + spread * np.array([-2, 0, 2]), 0, 1))
        if abs(middle - limit) > 1.5 * (high - low):
            print(f"NUTS gives {middle:.4g} ± {(high - low) / 4:.2g} for our {limit:.4g}")
        shortfalls.append(((high - low) / 4 / limit.error) ** 2)
    return seconds * (warmup + draws * np.mean(shortfalls)) / (warmup + draws)


def workspace_density(path, names, signed, patch=None, square=False):
    """The flat-prior posterior of a workspace on the whole line, and a start."""
    import jax.numpy as jnp
    import pyhf
    from jax.nn import log_sigmoid, sigmoid

    pyhf.set_backend("jax", precision="64b")
    workspace = pyhf.Workspace(json.loads(path.read_text()))
    pdf = workspace.model(patches=[json.loads(patch.read_text())] if patch else [], clip_sample_data=0.0)
    data, values = jnp.array(workspace.data(pdf)), np.array(pdf.config.suggested_init())
    places = np.array([pdf.config.par_slice(name or pdf.config.poi_name).start for name in names])
    free, bounds = ~np.array(pdf.config.suggested_fixed()), np.array(pdf.config.suggested_bounds(), float)
    bounds[places] = -50 * signed, 50
    low, span = bounds[free, 0], np.ptp(bounds[free], axis=1)

    def log_density(x):
        own = jnp.array(values).at[free].set(low + span * sigmoid(x))
        rates = own.at[places].power(2 if square else 1)
        return pdf.logpdf(rates, data)[0] + (log_sigmoid(x) + log_sigmoid(-x)).sum(), own[places]

    shares = np.clip((values[free] - low) / span, 1e-3, 1 - 1e-3)
    return log_density, jnp.log(shares / (1 - shares))


def one(options):
    for title, (path, patch) in WORKSPACES.items():
        path = options.data / "pyhf" / path
        first = json.loads(path.with_name(patch).read_text())
        point = first["patches"][0]["metadata"]["name"] if "patches" in first else None
        model, observed = rp.load(path, patch=path.with_name(patch), patch_name=point)
        forms = {
            "strength": model,
            "signed": rp.parametrise(model, range={model.spec.strength_names[0]: (-np.inf, np.inf)}),
            "quadratic": rp.parametrise(
                model, scale={s.name: "c^2" for c in model.spec.channels for s in c.samples if s.signal}
            ),
        }
        times = {
            k: harness.seconds(lambda m=m, n=observed: limits(m, n, "method1"), 5) for k, m in forms.items()
        }
        for form in ("signed", "quadratic"):
            harness.row(f"{title}, {form}, beside a strength", times[form], "0.5×", times["strength"])
        if options.nuts and title == "sbottom":
            ours = harness.seconds(lambda m=forms["quadratic"], n=observed: limits(m, n, "flat"), 5)
            density = workspace_density(path, [None], True, path.with_name(patch), square=True)
            theirs = nuts_seconds(
                *density, limits(forms["quadratic"], observed, "flat"), 0.975, options.draws
            )
            harness.row(f"{title}, quadratic, flat, beside NUTS", ours, "100×", theirs)


def two(options):
    model, observed = rp.load(options.data / FOUR_TOPS, poi=PAIR)

    def contours(kind):
        joint = rp.joint_posterior(model, observed, seed=next(SEEDS), workers=1)
        return [joint.region(credibility=c, kind=kind) for c in (0.68, 0.95)], joint.intervals()

    for kind in ("hpd", "intrinsic"):
        harness.row(
            f"four tops, two intervals and {kind} contours",
            harness.seconds(lambda k=kind: contours(k), 3),
            "2 s",
        )
    if options.nuts:
        ours = harness.seconds(lambda: limits(model, observed, "flat"), 3)
        density = workspace_density(options.data / FOUR_TOPS, PAIR, False)
        theirs = nuts_seconds(*density, limits(model, observed, "flat"), 0.95, options.draws // 5)
        harness.row("four tops, two limits, flat, beside NUTS", ours, "100×", theirs)


def twenty(options, count=20, bins=60, systematics=40):
    """An unfolding: each of twenty true bins leaks into its neighbours, over a falling background."""
    rng, places = np.random.default_rng(0), np.linspace(0, count, bins)
    shapes = np.exp(-0.5 * ((places - np.arange(count)[:, None] - 0.5) / 0.6) ** 2)
    yields = np.vstack((12 * shapes, 200 * np.exp(-places / 4) + 2))
    logs = rng.normal(0, 0.03, (count + 1, systematics)) * (rng.random((count + 1, systematics)) < 0.5)
    samples = [
        Sample(
            f"p{k}",
            own,
            [LogNormal(f"t{j}", np.exp(x), np.exp(-x)) for j, x in enumerate(logs[k]) if x],
            k < count,
        )
        for k, own in enumerate(yields)
    ]
    whole = rp.TemplateModel(
        Spec([Channel("bins", samples)], {f"t{j}": Normal(0, 1) for j in range(systematics)})
    )
    names, observed = [f"r{k}" for k in range(count)], rng.poisson(yields.sum(axis=0))
    model = rp.parametrise(whole, names, scale={f"p{k}": name for k, name in enumerate(names)})
    ours, theirs = harness.seconds(lambda: limits(model, observed, "method1"), 1), None
    if options.nuts:
        import jax.numpy as jnp

        def log_density(x):
            strengths, scaled = jnp.exp(x[:count]), jnp.exp(logs @ x[count:])[:, None] * yields
            means = strengths @ scaled[:count] + scaled[count]
            prior = 0.5 * jnp.linalg.slogdet(scaled[:count] / means @ scaled[:count].T)[1] + x[:count].sum()
            return observed @ jnp.log(means) - means.sum() - 0.5 * x[count:] @ x[count:] + prior, strengths

        found = limits(model, observed, "method1")
        theirs = nuts_seconds(log_density, jnp.zeros(count + systematics), found, 0.95, options.draws)
    harness.row("twenty strengths, Method 1, beside NUTS", ours, "20 s, 100×", theirs)


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--nuts", action="store_true", help="run the peer too")
    parser.add_argument("--draws", type=int, default=5000, help="the peer's draws")
    options = parser.parse_args()
    if options.nuts:
        import numpyro

        numpyro.enable_x64()
    for row in options.rows:
        globals()[row](options)
