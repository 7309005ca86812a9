import threading
import warnings

import numpy as np
import pytest

from refprior.numerics import diagnostics
from refprior.numerics.parallel import generator, ordered_map


@pytest.fixture(scope="module")
def arviz():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pytest.importorskip("arviz")


def autoregressive(correlation, length=501):
    draws = np.random.default_rng(3).standard_normal((4, length))
    for step in range(1, length):
        draws[:, step] += correlation * draws[:, step - 1]
    return draws


CHAINS = {
    "independent": autoregressive(0.0),
    "sticky": autoregressive(0.9),
    "antithetic": autoregressive(-0.4),
    "heavy tails": np.sinh(3 * autoregressive(0.5)),
    "ties": np.round(autoregressive(0.5)),
    "one chain apart": autoregressive(0.3) + np.array([[0], [0], [0], [2]]),
    "one chain wider": autoregressive(0.3) * np.array([[1], [1], [1], [4]]),
}


@pytest.mark.parametrize("name", CHAINS)
def test_diagnostics_equal_arviz(arviz, name):
    draws = CHAINS[name]
    assert diagnostics.r_hat(draws) == pytest.approx(arviz.rhat(draws), rel=1e-9)
    assert diagnostics.bulk_ess(draws) == pytest.approx(arviz.ess(draws, method="bulk"), rel=0.01)
    assert diagnostics.tail_ess(draws) == pytest.approx(
        arviz.ess(draws, method="tail", prob=(0.05, 0.95)), rel=0.01
    )
    assert diagnostics.mean_ess(draws) == pytest.approx(arviz.ess(draws, method="mean"), rel=0.01)


def test_chains_that_never_move_have_not_converged():
    assert diagnostics.r_hat(np.arange(4.0)[:, None] + np.zeros(20)) == np.inf


def test_results_and_progress_do_not_depend_on_the_threads():
    def run(workers):
        seen = []
        values = ordered_map(
            lambda task: generator(7, task).random(),
            range(20),
            workers,
            lambda done: seen.append((done, threading.get_ident())),
        )
        return values, seen

    assert run(1) == run(3)
    assert len(set(run(3)[0])) == 20


def test_a_failure_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        ordered_map(lambda value: 1 / value, [1, 0, 2], workers=2)
