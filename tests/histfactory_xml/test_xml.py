"""HistFactory's XML against ROOT's hist2workspace, and as people save it."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import uproot
from histfactory_xml import files

import refprior as rp
from refprior.errors import InputError

RECORDED = json.loads((Path(__file__).parent / "root_likelihoods.json").read_text())


def root_name(name):
    name = re.sub(r"^(.*)\[(\d+)\]$", r"gamma_\1_bin_\2", name.replace("staterror_", "stat_"))
    return "Lumi" if name == "lumi" else name


def differences_from_root(model, counts, recorded, poi="mu", lumi=1.0):
    names = [name.removeprefix("alpha_") for name in recorded["names"]]
    assert sorted([poi, *map(root_name, model.nuisance_names)]) == sorted(names)
    sums = []
    for point in recorded["points"]:
        values = dict(zip(names, point["values"], strict=True))
        nuisances = np.array(
            [values[root_name(n)] / (lumi if n == "lumi" else 1) for n in model.nuisance_names]
        )
        ours = model.log_likelihood(counts, values[poi], nuisances) + model.log_constraints(nuisances)
        sums.append(ours + point["nll"])
    return np.ptp(sums)


@pytest.fixture
def read(tmp_path):
    """Reads the model after changing the text of its files."""
    top = files.write_all(tmp_path)

    def read_changed(change=str, **options):
        for path in top.parent.iterdir():
            path.write_bytes(change(getattr(files, path.stem.upper())).encode())
        return rp.load(top, **options)

    return read_changed


@pytest.mark.parametrize(("measurement", "lumi"), [("plain", 1), ("scaled", 1.5), ("held", 2)])
def test_the_likelihood_is_roots(read, measurement, lumi):
    assert differences_from_root(*read(measurement=measurement), RECORDED[measurement], lumi=lumi) < 1e-9


def test_a_sample_not_normalised_by_theory_has_the_nominal_luminosity(read):
    # As the format defines it. ROOT 6.40 lets the luminosity's error move such a sample too.
    model, _ = read(lambda text: text.replace('Theory="True"', 'Theory="False"'), measurement="scaled")
    raised = model.central_nuisances() + 0.5 * (np.array(model.nuisance_names) == "lumi")
    signal, background = model.yields(raised) - np.array(model.yields(model.central_nuisances()))
    np.testing.assert_allclose(background[:3], 0.5 * 1.5 * np.array([6 * 1.25, 2, 1]))
    assert signal[:3].all()


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" ", "\u00a0"),
        lambda text: text.replace('"True"', '"TRUE"').replace('"False"', '"false"'),
        lambda text: text.replace("OverallSys", "overallsys").replace("HistoName=", "histoname="),
        lambda text: (
            text.replace('"0.7"', '"7e-1"').replace('"1.2"', '" 1,2 "').replace('Low="0"', 'Low="−0"')
        ),
        lambda text: text.replace(">config", ">\n  config").replace(">mu<", "> mu\n<"),
        lambda text: '<?xml version="1.0" encoding="UTF-8"?>\n<!-- A title -->\n' + text,
    ],
)
def test_the_same_model_in_other_forms(read, change):
    assert differences_from_root(*read(change), RECORDED["plain"]) < 1e-9


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("NormalizeByTheory", "NormaliseByTheory", "Sample 'top': the attribute NormaliseByTheory is not"),
        ("<ShapeFactor", "<HistoFactor", "the element <HistoFactor> is not supported"),
        ('High="1.2"', 'High="1.2 ± 0.1"', "OverallSys 'jes', High: .* not a finite number"),
        ('High="1.2"', "", "OverallSys 'jes' has no High"),
        ('High="1.2"', "High=“1.2”", "not valid XML .*line 5"),
        ('Activate="True"', 'Activate="yes"', "Activate='yes' is not supported here; use True, False"),
        ('"Poisson"', '"Gamma"', "ConstraintType='Gamma'"),
        ('"top_up"', '"absent"', "HistoSys 'jes': .* has no histogram search/absent"),
        ('"top_up"', '"../control/top"', "has no histogram"),
        ('"top_up"', '"top" HistoPathHigh="control"', "control/top has 2 bins but the data have 3"),
        ("fakes.root", "absent.root", "there is no file"),
        ("fakes.root", "config/top.xml", "can't be read as a ROOT file"),
        ('<Data HistoName="data"/>', "", "has no <Data>"),
        ("control.xml", "search.xml", "given twice"),
        ("control.xml", "absent.xml", "files .* are not found"),
        ("control.xml", "top.xml", "starts with <Combination>"),
        ('High="4"', 'High="4" Const="True"', 'ROOT ignores or rejects.*<ParamSetting Const="True">k_top<'),
        ('Lumi="1"', 'Lumi="0"', "give a positive one"),
        ("</POI></M", '</POI><ParamSetting Const="True">JES</ParamSetting></M', "none for 'jes'"),
        ("</POI></M", '</POI><ParamSetting Const="True">gamma_free_bin_2</ParamSetting></M', "no bin 2"),
        ('"xsec" High="1.3"', '"x" High="1" Low="1"/><OverallSys Name="x" High="2"', "given twice"),
        ('SYSTEM "HistFactorySchema.dtd"', '[<!ENTITY a "aa"><!ENTITY b "&a;&a;">]', "entities"),
        ("<POI>mu</POI>", "<POI>" * 100_000 + "</POI>" * 100_000, "<POI> is not supported here"),
    ],
    ids=lambda text: text[:20],
)
def test_a_fault_is_refused_with_its_place(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(lambda text: text.replace(old, new))


def test_a_constant_norm_factor_is_read_where_the_measurement_holds_it_too(read):
    marked = read(lambda text: text.replace('High="4"', 'High="4" Const="True"'), measurement="scaled")
    assert differences_from_root(*marked, RECORDED["scaled"], lumi=1.5) < 1e-9


def test_another_constraint_is_refused_only_in_its_measurement(read):
    assert "The first of the measurements 'plain', 'scaled'" in " ".join(read()[0].notes)
    with pytest.raises(InputError, match="the Gamma constraint on xsec is not supported"):
        read(measurement="gamma")


def test_two_dimensions_are_flattened(tmp_path):
    with uproot.recreate(tmp_path / "in.root") as file:
        file["h"] = np.array([[1.0, 2, 3], [4, 5, 6]]), np.arange(3.0), np.arange(4.0)
    (tmp_path / "top.xml").write_text(
        '<Combination><Input>c.xml</Input><Measurement Name="m"><POI>mu</POI></Measurement></Combination>'
    )
    (tmp_path / "c.xml").write_text(
        '<Channel Name="c" InputFile="in.root"><Data HistoName="h"/><Sample Name="s" HistoName="h">'
        '<NormFactor Name="mu" Val="1" Low="0" High="3"/></Sample></Channel>'
    )
    model, counts = rp.load(tmp_path / "top.xml")
    assert counts.tolist() == model.expected_counts(1.0, [1.0]).tolist() == [1, 4, 2, 5, 3, 6]
