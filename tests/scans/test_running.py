import functools
import json
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import refprior as rp
from refprior.numerics.spreading import spread
from refprior.scans.analysis import Analysis
from refprior.scans.fingerprints import fingerprint

MASSES = {"mass": [300, 400, 500]}


def model_at(mass):
    return rp.CountingModel(signal=1e6 / mass**2, background=3.0), 4


@pytest.fixture
def computed(monkeypatch):
    """The models that were really computed."""
    seen, figures = [], Analysis.figures

    def spy(self, model, *rest):
        seen.append(model)
        return figures(self, model, *rest)

    monkeypatch.setattr(Analysis, "figures", spy)
    return seen


def test_limits_and_significances_match_closed_forms():
    scan = rp.scan(model_at, values=MASSES, prior="flat", expected=True, significance=True)

    def events(count):
        return special.gammainccinv(count + 1, 0.05 * special.gammaincc(count + 1, 3)) - 3

    yields = 1e6 / np.array(MASSES["mass"]) ** 2
    assert scan.column("upper_limit") == pytest.approx(events(4) / yields, rel=1e-8)
    assert scan.column("expected_limits")[:, 2] == pytest.approx(events(3) / yields, rel=1e-8)
    assert scan.column("z_pp") == pytest.approx(stats.norm.isf(stats.poisson.sf(3, 3)))
    with_signal = stats.poisson.median(3 + yields)
    assert scan.column("expected_z") == pytest.approx(stats.norm.isf(stats.poisson.sf(with_signal - 1, 3)))
    assert scan["mass=400"].values == {"mass": 400}
    assert scan.versions["numpy"] == np.__version__ and scan.settings["seed"] == 0


def test_a_dictionary_of_lists_is_every_combination():
    scan = rp.scan(
        lambda m1, m2: rp.CountingModel(m1 + m2, 1), values={"m1": np.array([1, 2]), "m2": [0.5]}, observed=0
    )
    assert [point.name for point in scan.points] == ["m1=1,m2=0.5", "m1=2,m2=0.5"]


def test_a_failing_point_is_reported_and_the_others_go_on():
    with pytest.warns(rp.RefpriorWarning, match="mass=0: your function raised ZeroDivisionError"):
        scan = rp.scan(model_at, values={"mass": [0, 300]})
    assert [point.name for point in scan.failures] == ["mass=0"]
    assert np.isnan(scan.column("upper_limit")).tolist() == [True, False]


def test_a_failing_significance_leaves_the_limit_and_is_tried_again(monkeypatch, tmp_path):
    def fail(posterior):
        raise rp.ComputationError("no convergence")

    monkeypatch.setattr("refprior.scans.analysis.significance_of", fail)
    with pytest.warns(rp.RefpriorWarning, match="mass=300: no significance: no convergence"):
        scan = rp.scan(model_at, values={"mass": [300]}, significance=True, output=tmp_path)
    assert scan.points[0].upper_limit == rp.posterior(*model_at(300)).upper_limit()
    monkeypatch.undo()
    assert rp.scan(model_at, values={"mass": [300]}, significance=True, output=tmp_path).points[0].excess > 0


def test_only_changed_points_are_computed_again(tmp_path, computed):
    signals = {300: 5.0, 400: 3.0, 500: 2.0}

    def again(**options):
        computed.clear()
        scan = rp.scan(
            lambda mass: (rp.CountingModel(signals[mass], 3), 4),
            values={"mass": list(signals)},
            output=tmp_path,
            workers=1,
            **options,
        )
        assert rp.load_scan(tmp_path).as_dict() == scan.as_dict()
        return scan, [model.signal.mean for model in computed]

    first, done = again()
    assert done == [5, 3, 2]
    second, done = again()
    assert done == [] and second.as_dict() == first.as_dict() and repr(second) == repr(first)
    signals = {200: 9.0, **signals, 400: 3.5}
    assert again()[1] == [9, 3.5]
    next(tmp_path.glob("points/mass_500*")).write_text('{"name": "mass=5')
    assert again()[1] == [2]
    for options in ({"seed": 1}, {"prior": "flat"}, {"credibility": 0.9}, {"significance": True}):
        assert len(again(**options)[1]) == 4
    for scale, count in ((5, 4), (5, 0), (6, 4)):
        assert len(again(prior=stats.expon(scale=scale))[1]) == count


def test_fingerprints_follow_the_users_code_across_processes(tmp_path):
    script = """import numba, scipy.stats, helper, refprior as rp
from refprior.scans.fingerprints import fingerprint
class Shape:
    width = {width}
    def __call__(self, x): return x * self.width
@numba.njit
def fast(x): return x + {shift}
def logpdf(data, theta): return helper.scaled(theta) + Shape()(data) + fast(data) + ("a" in {{"a", "b", "c"}})
print(fingerprint(rp.CustomModel(logpdf, lambda t, rng: t, support=(0, 1)), scipy.stats.norm(1, {sd})))
"""

    def digest(width=1, shift=1, sd=1, factor=1):
        (tmp_path / "helper.py").write_text(f"FACTOR = {factor}\ndef scaled(x): return FACTOR * x\n")
        command = [sys.executable, "-B", "-c", script.format(width=width, shift=shift, sd=sd)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    digests = [digest(), digest(width=2), digest(shift=2), digest(sd=2), digest(factor=2)]
    assert digest() == digests[0] and len(digests[0]) == 65
    assert len(set(digests)) == 5
    assert fingerprint(threading.Lock()) is None


def test_values_that_wrappers_and_functions_hold_are_in_the_fingerprint():
    def density(strength, scale):
        return np.exp(-strength / scale)

    wrapped = [functools.update_wrapper(functools.partial(density, scale=s), density) for s in (1, 2)]
    assert fingerprint(wrapped[0]) != fingerprint(wrapped[1])
    before, density.scale = fingerprint(density), 2
    assert fingerprint(density) != before
    assert fingerprint(functools.cache(density)) == fingerprint(functools.cache(density)) is not None


def test_a_class_has_the_same_fingerprint_on_a_worker():
    @dataclass(frozen=True)
    class Shape:
        width: float

        def __call__(self, x):
            return self.area() * x

        def area(self):
            return self.width

    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        ((_, there),) = spread([functools.partial(fingerprint, Shape(2.0))], executor=executor)
    assert there == fingerprint(Shape(2.0)) is not None


@pytest.mark.skipif(not hasattr(stats, "Normal"), reason="needs SciPy's random variables")
def test_a_prior_that_fills_caches_is_not_computed_again(tmp_path, computed):
    prior = stats.Normal(mu=1, sigma=3)
    for _ in range(2):
        rp.scan(model_at, values=MASSES, prior=prior, output=tmp_path, workers=1)
    assert len(computed) == 3


@pytest.mark.parametrize("reader", ["prior", "shape"])
def test_a_file_that_a_prior_or_a_shape_reads_counts(tmp_path, reader):
    file = tmp_path / "scale.txt"

    def falling(x):
        return np.exp(-x / float(file.read_text()))

    def unbinned(mass):
        shape = falling if reader == "shape" else stats.expon(0, 2)
        shapes = {"signal_shape": shape, "background_shape": stats.uniform(0, 10)}
        return rp.UnbinnedModel(signal=mass, background=3.0, window=(0, 10), **shapes), [0.5, 1.0, 7.0]

    def limit(scale, output):
        file.write_text(scale)
        prior = falling if reader == "prior" else "flat"
        return rp.scan(unbinned, values={"mass": [1]}, prior=prior, output=output).points[0].upper_limit

    assert limit("2", tmp_path / "out") != limit("5", tmp_path / "out") == limit("5", None)


def test_a_function_that_exits_fails_by_itself():
    for workers in (1, 2):
        with pytest.warns(rp.RefpriorWarning, match="mass=400: the work ended with SystemExit"):
            scan = rp.scan(
                lambda mass: sys.exit(3) if mass == 400 else model_at(mass), values=MASSES, workers=workers
            )
        assert len(scan.failures) == 1


def test_an_unfinished_scan_is_not_taken_for_the_one_before_it(tmp_path):
    def stop(*_):
        raise KeyboardInterrupt

    options = {"values": MASSES, "output": tmp_path, "workers": 1}
    rp.scan(model_at, **options)
    with pytest.raises(KeyboardInterrupt):
        rp.scan(model_at, **options, prior="flat", progress=stop)
    with pytest.warns(rp.RefpriorWarning, match="a later scan .* has not finished"):
        assert rp.load_scan(tmp_path).settings["prior"] == "method1"
    rp.scan(model_at, **options, prior="flat")
    assert rp.load_scan(tmp_path).settings["prior"] == "flat"


def test_an_earlier_scan_s_paper_does_not_stay_beside_a_newer_scan(tmp_path):
    options = {"values": MASSES, "output": tmp_path, "workers": 1}
    written = rp.write_paper(rp.scan(model_at, **options), tmp_path)
    rp.scan(model_at, **options)
    assert all(path.exists() for path in written)
    (tmp_path / "table.tex").write_text("retouched")
    with pytest.warns(rp.RefpriorWarning, match="were an earlier scan's"):
        rp.scan(model_at, **options, credibility=0.9)
    left = {path.name for path in tmp_path.rglob("*") if path.is_file() and path.parent.name != "points"}
    assert left == {"scan.json", "scan.csv", "table.tex", ".refprior-lock"}


def test_the_numbers_do_not_depend_on_how_work_is_spread():
    def sampled_at(mass):
        counting = rp.CountingModel(signal=[1e6 / mass**2, 1], background=rp.Gamma([3, 5], [0.5, 1]))
        return rp.with_systematics(counting, [rp.Systematic("lumi", signal=0.1)]), [4, 5]

    def run(**spreading):
        options = {"values": MASSES, "tolerance": 0.02, "seed": 5, "expected": True, "toys": 20}
        return rp.scan(sampled_at, **options, **spreading).as_dict()["points"]

    alone = run(workers=1)
    assert run(workers=2) == alone
    for executor in (ThreadPoolExecutor(2), ProcessPoolExecutor(1, get_context("spawn"))):
        with executor:
            assert run(executor=executor) == alone


def test_a_scan_without_a_format_version_opens_whole():
    path = Path(__file__).parent / "data" / "scan_version_0.json"
    scan, stored = rp.load_scan(path), json.loads(path.read_text())
    for point, entry in zip(scan.as_dict()["points"], stored["points"], strict=True):
        assert point == {**entry, "digest": None}
    assert (scan.settings["prior"], scan.settings["credibility"]) == ("flat", 0.9)
    assert scan["m200"].upper_limit.error == stored["points"][1]["upper_limit_error"]
    assert "2 of 3 points are excluded" in repr(scan)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(format_version=2), "upgrade refprior"),
        (lambda d: d.pop("labels"), "is not a scan"),
        (lambda d: d["points"][1].update(upper_limit="big"), "point 2: upper_limit"),
        (lambda d: d["points"][0].pop("upper_limit_error"), "point 1: its limits"),
    ],
)
def test_a_foreign_or_damaged_scan_is_refused_and_left_alone(tmp_path, change, message):
    document = json.loads((Path(__file__).parent / "data" / "scan_version_0.json").read_text())
    change(document)
    (tmp_path / "scan.json").write_text(json.dumps(document))
    with pytest.raises(rp.InputError, match=message):
        rp.load_scan(tmp_path)
    with pytest.raises(rp.InputError, match=message):
        rp.scan(model_at, values=MASSES, output=tmp_path)
    assert json.loads((tmp_path / "scan.json").read_text()) == document


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give the function from 1"),
        ({"values": {"mass": [1, 1]}}, "given twice"),
        ({"values": MASSES, "masses": [1]}, "give it alone"),
        ({"values": MASSES, "toys": 50}, "add expected=True"),
        ({"values": MASSES, "prior": "jeffreys"}, "choose 'method1'"),
        ({"values": MASSES, "credibility": 95}, "credibility"),
        ({"values": MASSES, "labels": ["a", "b"]}, "one distinct label"),
        ({"values": MASSES, "tolerence": 0.1}, "no option 'tolerence'"),
    ],
)
def test_bad_input_is_refused_before_any_point_runs(options, message, computed):
    with pytest.raises(rp.InputError, match=message):
        rp.scan(model_at, workers=1, **options)
    assert not computed


def test_an_earlier_release_s_significances_are_kept_but_never_resumed(tmp_path, monkeypatch):
    def run(*masses):
        def model(mass):
            return rp.CountingModel(100 / mass, 3.0)

        return rp.scan(
            model, values={"mass": masses}, observed=7, significance=True, output=tmp_path, workers=1
        )

    figures = rp.Significance.figures
    with monkeypatch.context() as old:
        old.setattr("refprior.scans.provenance._versions", lambda: (("refprior", "0.2.0"),))
        old.setattr(
            rp.Significance,
            "figures",
            lambda self: {k: v for k, v in figures(self).items() if "profile" not in k} | {"z_pp": 9.0},
        )
        run(100, 200)
    stored = rp.load_scan(tmp_path)
    assert list(stored.column("z_pp")) == [9, 9] and "Z_profile  " not in str(stored)
    resumed = run(100, 200, 300)
    assert resumed.column("z_pp") == pytest.approx(stats.norm.isf(stats.poisson.sf(6, 3)))
    assert resumed.column("z_profile") == pytest.approx((2 * (7 * np.log(7 / 3) - 4)) ** 0.5)
