"""Z_PP of models that are known only by their simulators, against closed forms."""

import math

import numpy as np
import pytest
from scipy import special, stats

import refprior as rp
from refprior.engines.protocol import Sampling
from refprior.engines.select import engine_for
from refprior.numerics.normal import z_value


def z_pp(model, observed):
    return z_value(engine_for(model).null_test(model.validate(observed)).tail(Sampling()).log_p)


@pytest.mark.parametrize(("low", "x", "sides"), [(-math.inf, 3.0, 2), (-math.inf, -5.0, 2), (0.0, 3.0, 1)])
def test_a_null_inside_the_range_is_tested_on_both_sides(low, x, sides):
    model = rp.CustomModel(
        lambda x, theta: -((x - theta) ** 2) / 2,
        lambda theta, rng: rng.normal(theta),
        support=(low, math.inf),
        null=0,
    )
    z = z_pp(model, x)
    assert abs(z - stats.norm.isf(sides * stats.norm.sf(abs(x)))) < 4 * z.error < 0.16


def test_the_two_sides_of_a_count_differ():
    model = rp.CustomModel(
        lambda n, theta: special.xlogy(n, theta) - theta, lambda theta, rng: rng.poisson(theta), null=20.0
    )
    counts = np.arange(200)
    extreme = special.kl_div(counts, 20) >= special.kl_div(38, 20)
    z = z_pp(model, 38)
    assert abs(z - stats.norm.isf(stats.poisson.pmf(counts[extreme], 20).sum())) < 4 * z.error < 0.16


def t_test(size, z):
    """Values with a free width, whose Student's t has this significance."""
    values = stats.zscore(np.arange(size), ddof=1) + stats.t.isf(stats.norm.sf(z), size - 1) / size**0.5
    model = rp.CustomModel(
        lambda x, theta, w: -size * np.log(w) - ((x - theta) ** 2).sum() / (2 * w * w),
        lambda theta, rng, w: rng.normal(theta, w, size),
        null=0,
        nuisances={"w": rp.priors.Free()},
    )
    return model, values


def test_a_free_width_gives_students_t_test():
    z = z_pp(*t_test(20, 5.0))
    assert abs(z - 5) < 4 * z.error < 0.16


def test_a_width_from_five_values_is_refused():
    with pytest.raises(rp.ComputationError, match="can't cover"):
        z_pp(*t_test(5, 4.0))
