import itertools
import math

import numpy as np
import pytest

from refprior.errors import InputError
from refprior.scans.exclusion import exclusion, with_exclusion
from refprior.scans.theory import Theory, with_theory

SQUARE = list(itertools.product(range(-100, 101, 20), repeat=2))


def disc(x, y):
    """Excludes a radius of 65."""
    return math.exp((x * x + y * y - 65**2) / 4000)


def area(ring):
    x, y = ring.T
    return (x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


def test_bands_and_theory_errors_move_an_exponential_limit_as_they_should(scan_of):
    scan = scan_of(range(1000, 99, -100), lambda m: math.exp((m - 530) / 100), bands=True)
    found = exclusion(with_theory(scan, Theory(lambda m1: (1, 0.2, 0.1), "theory", "pb")))
    ends = {curve: span.high.value for curve, (span,) in found.ranges.items()}
    assert ends == pytest.approx(
        {"observed": 530, "expected": 530, "expected_minus2": 590, "expected_minus1": 560}
        | {"expected_plus1": 500, "expected_plus2": 470}
        | {"observed_theory_up": 530 + 100 * math.log(1.2), "observed_theory_down": 530 + 100 * math.log(0.9)}
    )
    assert "observed, m1 from 100 (the grid's edge) to 530;" in found.summary


def test_several_ranges_lie_within_their_errors(scan_of):
    found = exclusion(scan_of(np.arange(1, 14, 0.7).tolist(), lambda m: math.exp(math.sin(m) + 0.5)))
    ends = [end.value for span in found.ranges["observed"] for end in span]
    for end, truth in zip(ends, np.pi * np.array([7, 11, 19, 23]) / 6, strict=True):
        assert abs(end - truth) < end.error < 0.1


def test_the_error_of_a_crossing_holds_the_sampling_error(scan_of):
    (span,) = exclusion(scan_of(range(10), lambda m: math.exp((m - 4.5) / 10), error=0.02)).ranges["observed"]
    assert span.high.value.error == pytest.approx(0.2)


def test_two_points_leave_the_crossing_anywhere_between(scan_of):
    (span,) = exclusion(scan_of([100, 200], lambda m: m / 130)).ranges["observed"]
    assert span.high.value + span.high.value.error == pytest.approx(200)


def test_a_failed_point_is_not_bridged(scan_of):
    found = exclusion(scan_of(range(7), lambda m: None if m == 3 else 0.5))
    assert [[(end.value, end.kind) for end in span] for span in found.ranges["observed"]] == [
        [(0, "edge"), (2, "gap")],
        [(4, "gap"), (6, "edge")],
    ]
    assert "'p3'" in found.notes[0]
    lines = exclusion(scan_of(SQUARE, lambda x, y: None if (x, y) == (60, 0) else disc(x, y))).contours
    (line,) = lines["observed"]
    assert np.abs(line[line[:, 0] > 0, 1]).min() == pytest.approx(20)
    reach = exclusion(scan_of(SQUARE, lambda x, y: None if (x, y) == (80, 0) else disc(x, y))).reach[
        "observed"
    ]
    assert (reach["m1"].kind, reach["m2"].kind) == ("gap", "crossing")


def test_a_grid_of_factors_is_interpolated_in_the_logarithm(scan_of):
    (span,) = exclusion(scan_of([1e-4, 1e-3, 1e-2, 0.1], lambda g: (3e-3 / g) ** 2)).ranges["observed"]
    assert span.low.value == pytest.approx(3e-3)


@pytest.mark.parametrize("stretch", [1, 1e-6])
def test_a_disc_is_found_with_the_symmetry_of_its_grid(scan_of, stretch):
    places = [(x, y * stretch) for x, y in SQUARE if (abs(x), abs(y)) != (60, 20)]
    found = exclusion(scan_of(places, lambda x, y: disc(x, y / stretch)))
    (ring,) = (line / (1, stretch) for line in found.contours["observed"])
    assert np.hypot(*ring.T) == pytest.approx(65, abs=3.2)
    assert area(ring) == pytest.approx(math.pi * 65**2, rel=0.06)
    corners = set(map(tuple, ring.round(6)))
    assert corners == {(-x, y) for x, y in corners} == {(x, -y) for x, y in corners}
    reach = found.reach["observed"]["m1"].value
    assert abs(reach - 65) < reach.error < 8


@pytest.mark.parametrize("seed", range(5))
def test_a_plane_surface_is_exact_on_scattered_points(scan_of, seed):
    places = list(map(tuple, np.random.default_rng(seed).uniform(-1, 1, (60, 2)) * (1e3, 1)))
    found = exclusion(scan_of(places, lambda x, y: math.exp(x / 1e3 + 2 * y - 0.1)))
    assert np.vstack(found.contours["observed"]) @ (1e-3, 2) == pytest.approx(0.1)


def test_a_contour_does_not_cross_a_bay_of_the_grid(scan_of):
    places = [(x, y) for x, y in SQUARE if min(x, y) <= -40]
    (line,) = exclusion(scan_of(places, lambda x, y: math.exp((x - 55) / 50))).contours["observed"]
    assert line[:, 1].max() == pytest.approx(-40)


def test_a_cliff_along_the_diagonal_is_no_staircase(scan_of):
    places = [(m, m - gap) for m in range(200, 501, 50) for gap in (60, 70, 80, 90, 100, 150, 200)]
    scan = scan_of(places, lambda a, b: 0.5 if a - b > 85 else 50.0)
    (line,) = exclusion(scan).contours["observed"]
    (level,) = exclusion(scan, y="m1-m2").contours["observed"]
    assert line @ (1, -1) == pytest.approx(90 - 10 * math.log(2) / math.log(100))
    assert level[:, 1] == pytest.approx(line[0] @ (1, -1))


def test_slices(scan_of):
    scan = scan_of(
        [(*p, kind) for p in SQUARE for kind in "ab"], lambda x, y, k: disc(x, y) * (1 + 9 * (k == "b"))
    )
    assert "--where m3=a" in with_exclusion(scan).findings["exclusion"]["notes"][0]
    assert exclusion(scan, where={"m3": "b"}).summary.endswith("for m3 = b: observed, nothing.")
    assert exclusion(scan, "m2", where={"m3": "a"}).axes == ("m2", "m1")
    (span,) = exclusion(scan, where={"m3": "a", "m2": "0"}).ranges["observed"]
    assert abs(span.low.value + 65) < span.low.value.error
    for keywords, message in [
        ({"x": "m1", "y": "m2"}, "both at"),
        ({"x": "m3"}, "not a number"),
        ({"x": "m4"}, "no coordinate 'm4'"),
        ({"where": {"m2": 1}}, "no point has m2 = 1"),
    ]:
        with pytest.raises(InputError, match=message):
            exclusion(scan, **keywords)


def test_points_on_a_diagonal_are_a_line_and_a_repeat_must_agree(scan_of):
    places = [(m, m - 0.1) for m in (1, 2, 2, 3)]
    assert exclusion(scan_of(places, lambda a, b: a / 2.5)).axes == ("m1",)
    limits = iter([0.5, 0.6, 2.0, 3.0])
    with pytest.raises(InputError, match="p1 and p2 differ"):
        exclusion(scan_of(places, lambda a, b: next(limits)))


def test_points_without_coordinates_get_no_finding(scan_of):
    assert with_exclusion(scan_of(["a", "b"], lambda _: 0.5)).findings == {}


def test_two_points_only_bracket_a_crossing(scan_of):
    found = exclusion(scan_of([100, 140], lambda m: 0.9 if m == 100 else 7.0, error=0.001))
    assert "from 100 (the grid's edge) to somewhere between 100 and 140." in found.summary
    assert "between" not in exclusion(scan_of(range(100, 150, 10), lambda m: (m / 125) ** 4)).summary


def test_a_mass_that_is_tied_to_the_others_is_no_axis(scan_of):
    plane = exclusion(scan_of(SQUARE, disc))
    tied = exclusion(scan_of([(x, y, (x + y) / 2) for x, y in SQUARE], lambda x, y, _: disc(x, y)))
    assert tied.as_dict() == plane.as_dict()
    assert exclusion(scan_of([(x, x, y) for x, y in SQUARE], lambda x, _, y: disc(x, y))).axes == ("m1", "m3")
    with pytest.raises(InputError, match="choose a slice"):
        exclusion(scan_of([(0, 0, 5), (1, 0, 2), (0, 1, 9)], lambda *_: 0.5))
