import math

import numpy as np
import pytest

from refprior.errors import InputError
from refprior.scans.theory import Theory, check_theory, with_theory

MASSES = [200, 300, 450, 800]


def power(m1):
    return 5e9 / m1**4


@pytest.fixture
def scan(scan_of):
    return scan_of(MASSES, lambda m: (m / 500) ** 2, error=0.01, bands=True)


@pytest.fixture
def read(scan_of, tmp_path):
    """The figures at m1 = 200 under a table."""

    def read(text, normalised_to="theory", unit=None):
        (tmp_path / "theory.csv").write_bytes(text.encode())
        theory = Theory(tmp_path / "theory.csv", normalised_to, unit)
        return with_theory(scan_of([200], lambda m: 0.5), theory).points[0].figures

    return read


def test_a_signal_normalised_to_the_theory(scan):
    found = with_theory(scan, Theory(lambda m1: (power(m1), 0.1 * power(m1)), "theory", "pb"))
    expected = np.array([(m / 500) ** 2 * power(m) for m in MASSES])
    assert found.column("cross_section_limit") == pytest.approx(expected)
    assert found.column("cross_section_limit_error") == pytest.approx(0.01 * expected)
    assert found.column("expected_cross_section_limits")[:, 4] == pytest.approx(math.exp(0.6) * expected)
    assert found.column("theory_band")[0] == pytest.approx([0.9 * power(200), 1.1 * power(200)])
    assert "3 of 4 points" in found.findings["theory"]["summary"]


def test_a_signal_normalised_to_a_reference(scan_of):
    scan = scan_of(range(200, 801, 50), lambda m: 0.05)
    found = with_theory(
        with_theory(scan, Theory(power, "theory", "pb")), Theory(lambda m: 1e3 * power(m), "2 pb", "fb")
    )
    assert found.column("cross_section_limit") == pytest.approx(100)
    (span,) = found.findings["exclusion"]["ranges"]["observed"]
    assert abs(span["high"] - 5e10**0.25) < span["high_error"] < 2


def test_the_normalisation_and_the_unit_are_never_guessed(scan):
    with pytest.raises(InputError, match="what a strength of 1 means"):
        with_theory(scan, {"m1": MASSES, "xsec [pb]": [4, 3, 2, 1]})
    with pytest.raises(InputError, match="need a unit"):
        with_theory(scan, Theory(power, "theory"))
    with pytest.raises(InputError, match="such as '1 pb'"):
        with_theory(scan, Theory(power, "1", "pb"))


@pytest.mark.parametrize("rows", [2, 3, 5, 12])
def test_interpolation_is_within_its_error(scan, rows):
    def truth(m):
        return power(m) * (1 - m / 3000) ** 6

    found = with_theory(scan, Theory({m: truth(m) for m in np.linspace(150, 900, rows)}, "theory", "pb"))
    misses = np.abs(found.column("theory_cross_section") - [truth(m) for m in MASSES])
    assert (misses <= found.column("theory_cross_section_error")).all()
    assert bool(found.findings["theory"]["notes"]) == (rows < 12)


def test_a_grid_beyond_the_table_is_refused_before_the_scan():
    theory = Theory({200: 3.0, 400: 1.0}, "theory", "pb")
    check_theory(theory, ["m"], {"a": {"m": 200}, "b": {"m": "399.5"}})
    with pytest.raises(InputError, match=r"m = 401: its m runs from 200 to 400"):
        check_theory(theory, ["m"], {"a": {"m": 200}, "b": {"m": 401}})


def test_a_table_may_have_some_labels_all_of_them_or_names(scan_of):
    scan = scan_of([(200, "wino"), (400, "higgsino")], lambda *_: 1.0, labels=("m", "kind"))
    kinds = ["wino", "wino", "higgsino", "higgsino"]
    for source, expected in [
        ({"m": [100, 400], "xs pb": [16, 1]}, [4, 1]),
        ({"m": [100, 400, 200, 800], "kind": kinds, "xs pb": [16, 1, 8, 0.5]}, [4, 2]),
        ({(200, "wino"): 7, (400, "higgsino"): "5 ± 1"}, [7, 5]),
        ({"p0": 7, "p1": (5, 2, 1)}, [7, 5]),
        ({"name": ["p1", "p0"], "xs": [5, 7]}, [7, 5]),
    ]:
        found = with_theory(scan, Theory(source, "theory", "pb"))
        assert found.column("theory_cross_section") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "band"),
    [
        ("m1,cross_section [fb],error\n200,50,5", (45, 55)),
        ("\ufeffWino pairs\r\n\r\nM1 [GeV];Cross section (fb);Uncertainty (%)\r\n200;50,0;10\r\n", (45, 55)),
        ("mass xsec_fb xsec_uncert_pb\n200 5e1 0.005", (45, 55)),
        ("m1,σ [fb],error +,error -\n200,50,+6,-4e0", (46, 56)),
        ("m1,xsec [fb],up [%],down [%]\n200,50,12,−8", (46, 56)),
        ("m1,xsec [fb],xsec_up,xsec_down\n200,50,56,46", (46, 56)),
        ("m1,xsec [fb],error_up,error_down\n200,50,56,46", (4, 106)),
        ("m1,xsec [fb],relative error,comment\n200,50,0.1,NLO", (45, 55)),
        ("m1,xsec [fb],scale up,scale down,PDF+αs [%]\n200,50,4,0,6", (47, 55)),
        ("m1,xsec [fb]\n200,50 +6 -4", (46, 56)),
        ("m1,xsec [fb],error\n200,50,10%\n200,50,10%", (45, 55)),
    ],
)
def test_tables_as_people_save_them(read, text, band):
    figures = read(text)
    assert figures["cross_section_limit"] == pytest.approx(25)
    assert figures["theory_band"] == pytest.approx(band)


def test_a_reference_for_each_point(read):
    figures = read("m1,xsec [fb],normalised_to [pb]\n200,50,0.01", None)
    assert (figures["cross_section_limit"], figures["theory_strength"]) == pytest.approx((5, 5))
    with pytest.raises(InputError, match="no cross section at m1 = 200"):
        read("m1,xsec [fb],normalised_to [pb]\n100,50,0.01\n300,20,1", None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m1,xsec [fb],eror\n200,50,5", "what the column 'eror' is"),
        ("m1,xsec [fb],branching ratio\n200,50,0.5", "'branching ratio'"),
        ("m1,xsec LO [fb],xsec NLO [fb]\n200,50,60", "all look like"),
        ("m1,xsec [fb],error_up\n200,50,5", "only one side"),
        ("m1,xsec [fb],error,pdf\n200,50,5,3", "total error or its parts"),
        ("m1,xsec [fb],error\n200,5,8", "if it is a percentage"),
        ("m1,xsec [fb]\n200,0", "line 2"),
        ("m1,xsec [fb]\n200,50\n200,51", "different cross sections"),
        ("m1,xsec [fb]\n100,50\n100,51\n300,1", "the same m1"),
        ("xsec [fb]\n50", "a column for 'm1'"),
    ],
)
def test_an_unclear_table_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
