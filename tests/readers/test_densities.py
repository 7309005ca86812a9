"""Densities never pass for counts, and the option turns them into counts."""

import numpy as np
import pytest

import refprior as rp
from refprior.io.loading import LoadOptions, read_tables
from refprior.io.ranges import widths_of_labels
from refprior.scans.grids import grid_of

EVEN = (200, 250, 300, 350)
COUNTS = {"Data": [100, 60, 20], "Total background": [100, 60, 20], "Signal": [1, 3, 10]}
# In bins that are 50, 100 and 500 wide.
PER_50 = {"Data": [100, 30, 2], "Total background": [100, 30, 2], "Signal": [1, 1.5, 1]}
PER_1 = {name: [value / 50 for value in values] for name, values in PER_50.items()}
DENSITIES = [
    "Events/GeV",
    "Events / 25 GeV",
    "Events / bin width",
    "events per unit mass",
    "Evts./TeV",
    "GeV$^{-1}$",
    "1/GeV",
    r"$\frac{dN}{dm}$",
    "Ereignisse pro GeV",
    "<Events / GeV>",
    "a.u.",
    "pb",
    "$10^3$ events",
    "Events / 50 GeV / 0.1",
]


def check(loaded):
    model, observed = loaded
    signal, background = model.spec.channels[0].samples
    assert observed.tolist() == COUNTS["Data"]
    assert signal.nominal == pytest.approx(COUNTS["Signal"])
    assert background.nominal == pytest.approx(COUNTS["Total background"])
    slopes = np.array([shift.slopes for shift in background.modifiers])
    assert np.diag(slopes.T @ slopes) == pytest.approx([25, 16, 4])


@pytest.mark.parametrize("units", DENSITIES)
@pytest.mark.parametrize("part", COUNTS)
def test_a_unit_must_be_understood(hepdata_record, units, part):
    path = hepdata_record(COUNTS, EVEN, {part: units})
    with pytest.raises(rp.InputError, match=f"Yields/{part} is in .*--events-per bin"):
        rp.load(path)
    check(rp.load(path, events_per="bin"))


@pytest.mark.parametrize(
    "units", ["Events / 50 GeV", "Events/(0.05 TeV)", r"$\mathrm{Events}/50\,\mathrm{GeV}$"]
)
def test_events_per_width_are_counts_only_in_bins_of_that_width(hepdata_record, units):
    check(rp.load(hepdata_record(COUNTS, EVEN, units)))
    check(rp.load(hepdata_record(COUNTS, (200, 250, 300, np.inf), units)))
    with pytest.raises(rp.InputError, match="--events-per WIDTH"):
        rp.load(hepdata_record(PER_50, units=units))


@pytest.mark.parametrize(
    "words", ["Events / 50 GeV", "dN/dm", "divided by the bin width", "[1/GeV]", "pro GeV"]
)
def test_a_density_in_a_name(hepdata_record, words):
    with pytest.raises(rp.InputError, match="is named as a density"):
        rp.load(hepdata_record({f"Data {words}" if k == "Data" else k: v for k, v in PER_50.items()}))


def test_a_density_in_a_description(hepdata_record):
    for text in ("Yields, normalised to the bin width.", "The number of events per 50 GeV. Errors are 1/2."):
        with pytest.raises(rp.InputError, match="description says"):
            rp.load(hepdata_record(PER_50, description=text))
    check(rp.load(hepdata_record(COUNTS, EVEN, description=text)))
    check(rp.load(hepdata_record(COUNTS, description="Events per region with MET > 200 GeV in 139/fb")))


@pytest.mark.parametrize(
    ("yields", "message"),
    [
        (PER_1, "whole only if they are events per 1 "),
        (COUNTS | {"Data": [100.3131, 60.7171, 20.1111]}, "not whole"),
        (COUNTS | {"Total background": PER_50["Total background"]}, "with the background per 50 "),
        (COUNTS | {"Total background": PER_1["Total background"]}, "with the background per 1 "),
        (COUNTS | {"Data": PER_50["Data"]}, "with the observed values per 50 "),
        (
            PER_50 | {"Data": [100, {"value": 30, "errors": [{"symerror": 3.9}]}, 2]},
            "not the error of a count",
        ),
    ],
)
def test_the_numbers_betray_a_density_without_a_unit(hepdata_record, yields, message):
    with pytest.raises(rp.InputError, match=message):
        rp.load(hepdata_record(yields | {"Signal": [5, 1, 0]}))


def test_an_excess_that_the_signal_explains_better_is_no_density(hepdata_record):
    yields = {"Data": [100, 90, 9], "Total background": [100, 30, 2], "Signal": [0, 6, 0.7]}
    assert rp.load(hepdata_record(yields))[1].tolist() == [100, 90, 9]


def test_densities_become_counts(hepdata_record):
    check(
        rp.load(
            hepdata_record(PER_50, units="Events / 50 GeV", variances=(25, 4, 0.04)),
            events_per=[50, "covariance=50"],
        )
    )
    check(rp.load(hepdata_record(PER_1), events_per=["1", "covariance=bin"]))
    path = hepdata_record(COUNTS | {"Total background": [100, 30, 2]}, variances=(25, 4, 0.04))
    with pytest.raises(rp.InputError, match="--events-per covariance=bin"):
        rp.load(path, events_per={"background": 50})
    cells = [{"value": v, "errors": [{"symerror": e}]} for v, e in ((100, 5), (30, 2), (2, 0.2))]
    path = hepdata_record(COUNTS | {"Total background": cells}, variances=(25, 4, 0.04))
    check(rp.load(path, events_per={"background": 50}))
    (point,) = grid_of([path], events_per=["background=50"]).values()
    check(point)
    with pytest.raises(rp.InputError, match="no whole number"):
        rp.load(hepdata_record(PER_50 | {"Data": [101, 30, 2]}), events_per=[5000, "covariance=bin"])
    with pytest.raises(rp.InputError, match="both edges of every bin"):
        rp.load(hepdata_record(PER_50, (200, 250, 350, np.inf)), events_per=[50, "covariance=bin"])


@pytest.mark.parametrize("given", ["0", "wide", "data=5", ["5", "6"]])
def test_a_bad_width(hepdata_record, given):
    with pytest.raises(rp.InputError, match="--events-per"):
        rp.load(hepdata_record(COUNTS), events_per=given)


@pytest.mark.parametrize(
    "bins",
    [
        {"region": ["200-250", "250–350", "350 to 850 GeV"]},
        {"from": [200, 250, 350], "until": [250, 350, 850]},
        {"bin width": [50, 100, 500]},
    ],
)
def test_densities_in_a_table(bins):
    table = bins | dict(zip(("observed", "background", "signal"), PER_1.values(), strict=True))
    table["background_error"] = [0.1, 0.04, 0.004]
    for wrong in (table, table | {"observed": COUNTS["Data"], "signal": [5, 1, 0]}):
        with pytest.raises(rp.InputError, match="--events-per WIDTH"):
            rp.load(wrong)
    model, observed = rp.load(table, events_per=1)
    assert observed.tolist() == COUNTS["Data"]
    assert model.means == pytest.approx(np.array([[1, 100], [3, 60], [10, 20]]))
    assert model.sds[:, 1] == pytest.approx([5, 4, 2])
    assert read_tables([table], LoadOptions(events_per="bin"))[0].observed.tolist() == PER_1["Data"]


def test_rounded_densities_give_back_their_counts():
    table = {"region": ["0-30", "30-330"], "observed": [1.37, 0.033], "background": [1.4, 0.03], "signal": 1}
    with pytest.raises(rp.InputError, match="whole only if"):
        rp.load(table)
    assert rp.load(table, events_per=1)[1].tolist() == [41, 10]


def test_a_density_in_a_column_s_name():
    with pytest.raises(rp.InputError, match="'bkg per GeV' is named as a density"):
        rp.load({"observed": 3, "bkg per GeV": 2})
    with pytest.raises(rp.InputError, match="is in events/GeV"):
        rp.load({"observed": 3, "background": 2, "units": "events/GeV"})
    assert rp.load({"observed": 3.5, "background": 2})[1].tolist() == [3.5]


@pytest.mark.parametrize(
    "bins",
    [
        {"region": ["200-250", "250-350", ">350"]},
        {"region": ["[200;250]", "[250;350]", "[350;inf)"]},
        {"region": ["SR1 200..250", "SR2 250..350", "SR3 350+"]},
        {"low": [200, 250, 350], "high": [250, 350, "inf"]},
        {"low": [-250, -200, -100], "high": [-200, -100, ""]},
    ],
)
@pytest.mark.parametrize(("background", "unit"), [([2, 0.6, 0.04], 1), ([100, 30, 2], 50)])
def test_an_open_bin_hides_no_density(bins, background, unit):
    table = bins | {"observed": [100, 60, 20], "signal": [1, 3, 10]}
    with pytest.raises(rp.InputError, match=f"with the background per {unit} "):
        rp.load(table | {"background": background})
    # An excess in the open bin alone says nothing about the others.
    assert rp.load(table | {"background": [98, 55, 2], "signal": 1})[0].bins == 3


@pytest.mark.parametrize("background", [[2, 0.6, 0.04], [100, 30, 2]])
def test_an_open_bin_hides_no_density_in_a_record(hepdata_record, background):
    with pytest.raises(rp.InputError, match="with the background per"):
        rp.load(hepdata_record(COUNTS | {"Total background": background}, (200, 250, 350, np.inf)))


def test_a_signal_must_explain_an_excess_as_well_as_a_density_does():
    table = {"region": ["200-250", "250-350", "350-850"], "observed": [100, 60, 20], "signal": 5}
    with pytest.raises(rp.InputError, match="with the background per 50 "):
        rp.load(table | {"background": [100, 30, 2]})


@pytest.mark.parametrize(
    ("labels", "widths"),
    [
        ("[200;250]|[250;350]|[350;850]", [50, 100, 500]),
        ("[200,250)|[250,350)|[350,∞)", [50, 100, np.inf]),
        ("350:850|250:350|200:250", [500, 100, 50]),
        ("200 GeV ≤ mT2 < 250 GeV|250 GeV ≤ mT2 < 350 GeV", [50, 100]),
        ("SR1 (0;2) 2j|SR2 (2;5) 2j|SR3 (5;9) 2j", [2, 3, 4]),
        ("2l_met_0p5_1p5|2l_met_1p5_4", [1, 2.5]),
        ("[0,5;1,5]|[1,5;4,0]", [1, 2.5]),
        ("500–1,000|1,000–2,500", [500, 1500]),
        ("-2.5--1.0|-1.0-0|0-2", [1.5, 1, 2]),
        ("<100|100/150|>150", [np.inf, 50, np.inf]),
        ("ee 0;10|ee 10;30|ee >30|mm 0;10|mm 10;30|mm >30", [10, 20, np.inf] * 2),
        ("0-1 jets|2-3 jets|4-6 jets", [1, 1, 2]),
        ("SR1|SR2|SR3", None),
        ("2j1b|3j1b|4j2b|5j2b", None),
        ("m 100;200|m 300;400|m 500;600", None),
    ],
)
def test_a_range_is_known_by_its_neighbours(labels, widths):
    found = widths_of_labels(labels.split("|"))
    assert (found if found is None else found.tolist()) == widths


@pytest.mark.parametrize(
    ("regions", "observed", "background", "signal", "unit"),
    [
        (["200-300", "300-400", "400-500"], [100, 60, 20], [50, 30, 10], [50, 30, 10], 50),
        (["0-0.1", "0.1-0.3", "0.3-0.5"], [820, 290, 95], [8, 1.5, 0.5], [4, 1.5, 0.5], 0.001),
        (["200-250", "250-350", "350-850"], [100, 60, 20], [100, 30, 2], [0, 3, 2], 50),
        (["200-250"], [100], [2], [1], 1),
    ],
)
def test_a_signal_that_mimics_a_density_leaves_the_choice(regions, observed, background, signal, unit):
    table = {"region": regions, "observed": observed, "background": background, "signal": signal}
    with pytest.raises(rp.InputError, match=f"may be a signal, but .* per {unit} .*--events-per bin"):
        rp.load(table)
    assert rp.load(table, events_per="bin")[1].tolist() == observed


def test_a_density_need_not_fit_well():
    table = {"region": ["0-50", "50-150", "150-650"], "observed": [11000, 5500, 2300], "signal": 1}
    with pytest.raises(rp.InputError, match="with the background per 1 "):
        rp.load(table | {"background": [200, 60, 4]})


@pytest.mark.parametrize(
    "edges",
    [[200, 250, 350, 850], [0, 25, 225, 425, 925, 1425], [110, 115, 120, 125, 130], 30 * 1.7 ** np.arange(7)],
)
@pytest.mark.parametrize("form", ["centres", "lower", "upper", "names", "two spectra"])
def test_one_position_for_each_bin_hides_no_density(edges, form):
    low, high = np.array(edges[:-1], float), np.array(edges[1:], float)
    means = np.geomspace(400, 20, len(low))
    table = {
        "observed": np.random.default_rng(1).poisson(means).tolist(),
        "background": (means / (high - low)).tolist(),
        "signal": (means / 10).tolist(),
        "mass": {"lower": low, "upper": high}.get(form, (low + high) / 2).round(1).tolist(),
    }
    if form == "names":
        table["region"] = [f"2l {centre} GeV" for centre in table.pop("mass")]
    if form == "two spectra":
        table = {name: 2 * column for name, column in table.items()}
    chosen = {"background": "background"}
    with pytest.raises(rp.InputError, match=r"background per .* of bins of widths .*--events-per bin"):
        rp.load(table, columns=chosen)
    with pytest.raises(rp.InputError, match="needs both edges"):
        rp.load(table, columns=chosen, events_per={"background": 1})
    # Counts are read, also with an excess of 10σ in one bin.
    table["background"] = np.resize(means, len(table["observed"])).tolist()
    table["signal"] = [0, 1] + [0] * (len(table["observed"]) - 2)
    table["observed"][1] += int(12 * means[1] ** 0.5)
    assert rp.load(table, columns=chosen)[1].tolist() == table["observed"]


@pytest.mark.parametrize(
    "rows", [{"jets": [2, 3, 4]}, {"region": ["SR1", "SR2", "SR4"]}, {"region": ["0-2", "3-5", "6-8"]}]
)
def test_rows_that_are_no_spectrum_keep_an_even_excess(rows):
    table = rows | {"observed": [400, 240, 80], "background": [100, 60, 20], "signal": [10, 6, 2]}
    assert rp.load(table)[1].tolist() == [400, 240, 80]
