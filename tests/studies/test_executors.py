"""Toys give the same numbers however they are spread."""

import json
import pickle
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import cloudpickle
import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats
from studies.study_oracles import one_bin
from studies.test_correlated import controlled, on_off

import refprior as rp
from refprior.cli import main
from refprior.engines.select import engine_for
from refprior.studies.populations import population_for

TWO_BINS = rp.CountingModel(rp.Gamma([1, 2], [0.1, 0.3]), rp.Gamma([4, 2], [1, 0.4]))
PEAK = rp.UnbinnedModel(
    signal=rp.Gamma(1, 0.1),
    background=rp.Gamma(20, 2),
    window=(100, 160),
    signal_shape=stats.norm(125, 2),
    background_shape=stats.expon(0, 40),
)
CUSTOM = rp.CustomModel(
    logpdf=lambda x, theta: -0.5 * (x - theta) ** 2,
    sample=lambda theta, rng: rng.normal(theta),
    support=(0, np.inf),
    null=0,
)


class Elsewhere(Executor):
    """Runs a copy of each task, as another machine would, and keeps what was sent."""

    def __init__(self):
        self.sent = []

    def submit(self, function, /, *arguments):
        sent, future = pickle.dumps((function, arguments)), Future()
        self.sent.append(sent)
        function, arguments = pickle.loads(sent)
        future.set_result(pickle.loads(pickle.dumps(function(*arguments))))
        return future


STUDIES = {
    "two-phase bands": lambda **o: rp.expected_limits(*on_off(), **o),
    "unbinned bands": lambda **o: rp.expected_limits(PEAK, toys=20, **o),
    "custom bands": lambda **o: rp.expected_limits(CUSTOM, toys=20, **o),
    "significance": lambda **o: rp.expected_significance(TWO_BINS, 5, prior="method2", toys=20, **o),
    "reach": lambda **o: rp.discovery_strength(one_bin(5, 1, 1, 0.1), toys=64, **o),
    "coverage": lambda **o: rp.coverage(TWO_BINS, [2], "hpd", toys=20, **o),
    "replication": lambda **o: rp.replicate(TWO_BINS, 2, [2], toys=20, **o),
    "calibration": lambda **o: rp.calibrate(TWO_BINS, (7, 9), toys=120, **o),
}


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_gives_the_same_numbers_on_an_executor(name):
    executor = Elsewhere()
    assert STUDIES[name](executor=executor).as_dict() == STUDIES[name](workers=1).as_dict()
    # The post-fit bank of nuisances is large, and stays here.
    assert executor.sent and not any(b"_PosteriorSample" in sent for sent in executor.sent)


def test_threads_give_the_same_numbers():
    with ThreadPoolExecutor(3) as threads:
        assert STUDIES["two-phase bands"](executor=threads) == STUDIES["two-phase bands"](workers=1)


@pytest.mark.parametrize("measurement", [on_off, controlled])
def test_a_population_survives_pickling(measurement):
    model, observed = measurement()
    population = population_for(engine_for(model), observed)
    copy = cloudpickle.loads(cloudpickle.dumps(population))
    assert copy.draw(0, np.random.default_rng(1)) == population.draw(0, np.random.default_rng(1))


def test_the_command_sends_toys_to_a_scheduler(dask_address):
    import distributed

    def run(*more):
        result = CliRunner().invoke(
            main, ["limit", "-n", "9", "-b", "50+-9", "--expected", "--toys", "30", *more]
        )
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    with distributed.Client(dask_address, set_as_default=False) as client:
        before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
        assert run("--json", "--scheduler", dask_address) == run("--json", "--workers", "1")
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > before
