"""Workspaces against pyhf, and the cases on which other tools fail."""

import json
import math
import warnings

import mpmath
import numpy as np
import pytest
from scipy import integrate, stats

import refprior as rp
from refprior.errors import InputError
from refprior.io.histfactory.reader import read_histfactory
from refprior.models.priors import Fixed, Free, GammaPrior, Normal

SBOTTOM = "atlas_sbottom_regionA"
PUBLISHED = [
    ("small/2-bin_1-channel.json", None, None),
    ("small/xmlimport_input_bkg.json", None, None),
    ("small/stanhf_test.json", None, None),
    ("small/sample_staterror_shapesys.json", None, None),
    ("small/single_channel_big.json", None, None),
    ("small/example_bkgonly.json", "small/example_patchset.json", None),
    ("small/xmlimport_input.converted.json", None, None),
    ("small/xmlimport_input3.converted.json", None, None),
    ("ttbar/ttbar_ljets_xsec_inclusive_pruned.json", None, None),
    (f"{SBOTTOM}/BkgOnly.json", f"{SBOTTOM}/patch.sbottom_1300_205_60.json", None),
    (f"{SBOTTOM}/BkgOnly.json", f"{SBOTTOM}/patch.sbottom_1400_950_60.json", None),
    (f"{SBOTTOM}/BkgOnly.json", f"{SBOTTOM}/patch.sbottom_1500_850_60.json", None),
    ("atlas_3L_eRJR/BkgOnly.json", "atlas_3L_eRJR/patchset.json", "ERJR_100p0_20p0"),
    ("atlas_compressed_2L/EWKinos_bkgonly_SR2lOnly.json", "atlas_compressed_2L/patch_2018-16.json", None),
    (
        "atlas_1Lbb_simplified/simplified_BkgOnly.json",
        "atlas_1Lbb_simplified/simplified_patchset.json",
        "C1N2_Wh_hbb_1000_0",
    ),
]


def assert_equal_to_pyhf(model, counts, document, poi=None):
    pyhf = pytest.importorskip("pyhf")
    with warnings.catch_warnings(action="ignore"):
        theirs = pyhf.Workspace(document, validate=False)
        pdf = theirs.model(clip_sample_data=0.0, validate=False, **({"poi_name": poi} if poi else {}))
    config, rng, pairs = pdf.config, np.random.default_rng(0), []
    free = np.isnan(model.prior_sds)
    # pyhf's Poisson terms lose digits in proportion to their counts; see the test of stiff constraints.
    stiff = [getattr(prior, "shape", 0) > 1e5 for prior in model.priors]
    places = [config.par_names.index(name) for name in model.nuisance_names]
    varied = set(np.flatnonzero(~np.array(config.suggested_fixed()))) - {config.poi_index}
    assert set(places) == varied
    for width in (0.1, 0.5, 1.0, 1.0, 1.0, 1.5, 1.5, 2.0):
        nuisances = model.to_natural(
            model.start() + width * np.where(free, 0.2, 1) * rng.standard_normal(len(free))
        )
        nuisances[stiff] = 1.0
        point = np.array(config.suggested_init(), float)
        point[places], point[config.poi_index] = nuisances, rng.uniform(0.5, 2)
        ours = model.log_likelihood(counts, point[config.poi_index], nuisances) + model.log_constraints(
            nuisances
        )
        with np.errstate(divide="ignore"):
            pairs.append((ours, pdf.logpdf(point, theirs.data(pdf))[0]))
    ours, expected = np.array(pairs).T
    assert np.isfinite(expected).sum() >= 6
    # Rounding alone exceeds 1e-9 where the log-likelihood is of order a million.
    np.testing.assert_allclose(
        ours - ours[0], expected - expected[0], atol=1e-9 + 1e-13 * abs(expected[0]), rtol=1e-13
    )


@pytest.mark.parametrize(("path", "patch", "name"), PUBLISHED)
def test_published_likelihoods_equal_pyhf(public_data, path, patch, name):
    import jsonpatch

    folder, poi = public_data / "pyhf", "k_normfactor" if "stanhf" in path else None
    model, counts = read_histfactory(
        folder / path, patch and folder / patch, name, poi=poi, accept_digest="1Lbb" in path
    )
    operations = json.loads((folder / patch).read_text()) if patch else []
    if isinstance(operations, dict):
        operations = next(p["patch"] for p in operations["patches"] if name in (None, p["metadata"]["name"]))
    document = jsonpatch.apply_patch(json.loads((folder / path).read_text()), operations, in_place=True)
    assert_equal_to_pyhf(model, counts, document, poi)


def test_stiff_constraint_keeps_its_digits(one_channel):
    model, _ = read_histfactory(one_channel([400], [1.0], ([435.0], ("e", "shapesys", [0.001]))))
    x = 1 + 5e-6
    with mpmath.workdps(40):
        exact = mpmath.mpf(435000) ** 2 * (mpmath.log(x) - x + 1)
    found = model.log_constraints(np.array([x])) - model.log_constraints(np.ones(1))
    assert found == pytest.approx(float(exact), abs=1e-9)


def test_all_modifiers_equal_pyhf(workspace):
    model, counts = read_histfactory(workspace)
    assert counts.tolist() == [27, 13, 240, 41]
    assert_equal_to_pyhf(model, counts, workspace)


def test_measurement_settings_equal_pyhf(workspace):
    workspace["measurements"][0]["config"]["parameters"] += [
        {"name": "jes", "auxdata": [0.4]},
        {"name": "k_top", "fixed": True, "inits": [1.2]},
        {"name": "stat", "auxdata": [1.1, 0.9], "sigmas": [0.2, 0.1]},
        {"name": "closure", "auxdata": [12.0, 30.0], "factors": [10.0, 33.0]},
    ]
    assert_equal_to_pyhf(*read_histfactory(workspace), workspace)


def test_staterror_across_channels_equals_pyhf(workspace):
    for sample in workspace["channels"][1]["samples"]:
        sample["modifiers"].append({"name": "stat", "type": "staterror", "data": [3.0, 1.0]})
    assert_equal_to_pyhf(*read_histfactory(workspace), workspace)


def test_live_workspace(workspace):
    with warnings.catch_warnings(action="ignore"):
        live = pytest.importorskip("pyhf").Workspace(workspace)
    assert_equal_to_pyhf(*read_histfactory(live), workspace)


def test_ranges_of_free_factors(workspace):
    priors = read_histfactory(workspace)[0].spec.parameters
    assert priors["k_top"] == priors["fakes[1]"] == Free(1.0, 0.0, math.inf)
    assert priors["stat[0]"].high == priors["closure[0]"].high == math.inf
    workspace["channels"][0]["samples"][1]["modifiers"].append(
        {"name": "k", "type": "normfactor", "data": None}
    )
    workspace["measurements"][0]["config"]["parameters"].append({"name": "k_top", "bounds": [[-5, 5]]})
    priors = read_histfactory(workspace)[0].spec.parameters
    assert (priors["k"], priors["k_top"]) == (Free(1.0, 0.0, math.inf), Free(1.0, -5, 5, power=0))


def test_choice_of_measurement_and_strength(workspace):
    main = workspace["measurements"][0]["config"]
    fixed = [*main["parameters"], {"name": "jes", "fixed": True}]
    workspace["measurements"].append({"name": "other", "config": {"poi": "k_top", "parameters": fixed}})
    assert "first of the measurements" in read_histfactory(workspace)[0].notes[0]
    other, _ = read_histfactory(workspace, measurement="other")
    assert other.spec.parameters["jes"] == Fixed(0.0)
    assert other.yields(other.central_nuisances())[0].tolist() == [20, 8, 200, 5]
    assert "mu" in read_histfactory(workspace, poi="k_top")[0].free_names
    with pytest.raises(InputError, match=r"'jes' is a normsys.*not linear.*'k_top'"):
        read_histfactory(workspace, poi="jes")
    with pytest.raises(InputError, match=r"no parameter 'nu'.*'mu'"):
        read_histfactory(workspace, poi="nu")
    with pytest.raises(InputError, match=r"no measurement 'x'.*'main', 'other'"):
        read_histfactory(workspace, measurement="x")


def test_absent_parameter_of_interest(workspace):
    workspace["measurements"][0]["config"]["poi"] = "mu_SIG"
    assert "'mu_SIG', so the workspace is background only" in read_histfactory(workspace)[0].notes[0]
    workspace["measurements"][0]["config"]["poi"] = "Mu "
    with pytest.raises(InputError, match=r"no parameter 'Mu '.*'mu'"):
        read_histfactory(workspace)


def test_normsys_with_a_factor_of_zero(one_channel):
    def factors(low):
        model, _ = read_histfactory(one_channel([3], [1.0], ([1.0], ("s", "normsys", {"hi": 2, "lo": low}))))
        return np.array([model.yields([x])[1][0] for x in (-3, -1, -0.5, 0, 0.5, 1, 2)]), model.notes

    values, notes = factors(0)
    np.testing.assert_allclose(values[[0, 1, 3, 5, 6]], [0, 0, 1, 2, 4], atol=1e-14)
    np.testing.assert_allclose(values, factors(1e-12)[0], atol=1e-9)
    assert "read as 0" in notes[0]


def test_staterror_on_an_empty_bin(one_channel):
    model, counts = read_histfactory(
        one_channel([0, 2], [1.0, 1.0], ([0, 1], ("e", "staterror", [0.1, 0.1])))
    )
    assert model.nuisance_names == ("e[1]",)
    assert model.log_likelihood(counts, 0.0, np.ones(1)) == pytest.approx(stats.poisson.logpmf(2, 1))
    assert "no effect" in model.notes[0]


@pytest.mark.parametrize(
    ("kind", "prior"),
    [("staterror", Normal(1.0, 0.2, 0.0)), ("shapesys", GammaPrior(26, 25))],
)
def test_negative_sample_keeps_its_error(one_channel, kind, prior):
    model, counts = read_histfactory(one_channel([450], [1.0], ([500.0],), ([-50.0], ("e", kind, [10.0]))))
    assert vars(model.priors[0]) == pytest.approx(vars(prior))
    factors, strengths = np.linspace(1e-3, 2.6, 500), np.linspace(0, 200, 801)
    law = stats.norm(1, 0.2) if kind == "staterror" else stats.gamma(26, scale=1 / 25)
    density = stats.poisson.pmf(450, strengths[:, None] + 500 - 50 * factors) @ law.pdf(factors)
    cumulative = integrate.cumulative_trapezoid(density, initial=0)
    limit = rp.posterior(model, counts, "flat", tolerance=0.003).upper_limit(0.95)
    assert limit == pytest.approx(
        np.interp(0.95, cumulative / cumulative[-1], strengths), abs=4 * limit.error
    )


def test_bin_with_events_and_no_expectation(one_channel):
    with pytest.raises(InputError, match="SR bin 2: observed is 4 but no sample expects"):
        read_histfactory(one_channel([1, 4], [1.0, 0.0], ([2.0, 0.0],)))


def test_control_region_acts_as_the_equivalent_prior(one_channel):
    document = one_channel([9, 17], [1.0, 0.0], ([1.0, 4.0], ("k", "normfactor")))
    limit = rp.posterior(*read_histfactory(document), tolerance=0.002).upper_limit(0.95)
    assert limit == pytest.approx(10.9986, abs=4 * limit.error)


def changed(document, path, value):
    *parents, last = [int(key) if key.isdigit() else key for key in path.split("/")]
    for key in parents:
        document = document[key]
    if value is KeyError:
        del document[last]
    else:
        document[last] = value


TOP = "channels/0/samples/1"
SETTINGS = "measurements/0/config/parameters/0"


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("observations", KeyError, "has no 'observations'"),
        ("observations/0", KeyError, "channel 'control' has no entry"),
        ("observations/1/data", [1, 2, 3], "observation 'search' has 3 values; give 2"),
        ("observations/1/data/0", -1, "observation 'search' has the count -1"),
        ("channels/1/name", "search", "channel 'search' is given twice"),
        ("channels/1/samples", [], "channel 'control' has no samples"),
        ("version", "2.0.0", "version '2.0.0'"),
        ("measurements", [], "has no measurement"),
        (f"{TOP}/name", "signal", "sample 'signal' is given twice"),
        (f"{TOP}/data", [1.0], "channel 'search', sample 'top', data has 1 values; give 2"),
        (f"{TOP}/data/1", "8", "sample 'top', data, value 2 is '8'"),
        (f"{TOP}/data/1", True, "value 2 is True"),
        (f"{TOP}/data/1", math.nan, "value 2 is nan"),
        (f"{TOP}/data/1", 10**400, "value 2 is 1000"),
        (f"{TOP}/modifers", [], "unknown key 'modifers'"),
        (f"{TOP}/modifiers/0", 3, "modifier 1 is 3; give an object"),
        (f"{TOP}/modifiers/0/type", "normfacter", "the type 'normfacter'.*'normfactor'"),
        (f"{TOP}/modifiers/0/data", 2.0, "normfactor 'k_top' has data"),
        (f"{TOP}/modifiers/0/name", "jes", "already belongs to a normsys"),
        (f"{TOP}/modifiers/2/data/lo_data", [1.0], "histosys 'jes', lo_data has 1 values"),
        (f"{TOP}/modifiers/3/data/lo", KeyError, "normsys 'jes'.*'hi' and 'lo'"),
        (f"{TOP}/modifiers/3/data/lo", None, "normsys 'jes', lo is None"),
        (f"{TOP}/modifiers/4", {"name": "closure", "type": "shapesys", "data": [1, 1]}, "already belongs"),
        (f"{SETTINGS}/sigmas", KeyError, "parameter 'lumi' needs 'auxdata' and 'sigmas'"),
        (f"{SETTINGS}/sigmas", [-1], "parameter 'lumi'.*not a density"),
        (f"{SETTINGS}/bounds", [[2, 1]], "parameter 'lumi'.*not a density"),
        (f"{SETTINGS}/bounds", [0, 2], "bounds has 2 values; give 1"),
        (f"{SETTINGS}/fixed", "false", "fixed is 'false'"),
        (f"{SETTINGS}/fix", True, "unknown key 'fix'"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_faults_are_located(workspace, path, value, message):
    changed(workspace, path, value)
    with pytest.raises(InputError, match=f"^mine.json.*{message}"):
        read_histfactory(workspace, name="mine.json")


def test_no_wrong_type_escapes_as_another_error(workspace):
    def paths(value, prefix):
        items = (
            value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        )
        return [p for key, item in items for p in (f"{prefix}{key}", *paths(item, f"{prefix}{key}/"))]

    text, refused = json.dumps(workspace), 0
    for path in paths(workspace, ""):
        for value in (None, "x", [], {}, [[]], KeyError):
            document = json.loads(text)
            changed(document, path, value)
            try:
                read_histfactory(document)
            except InputError:
                refused += 1
    assert refused > 500


def test_a_width_in_the_measurement_frees_a_bin_without_errors(one_channel):
    document = one_channel([5], [1.0], ([4.0], ("stat", "staterror", [0.0])))
    document["measurements"][0]["config"]["parameters"] = [{"name": "stat", "sigmas": [0.1], "fixed": False}]
    assert_equal_to_pyhf(*read_histfactory(document), document)


@pytest.mark.parametrize("kind", ["staterror", "shapesys"])
def test_a_bin_without_errors_that_is_marked_as_not_fixed_is_free_as_in_pyhf(one_channel, kind):
    document = one_channel([20, 20], [5.0, 5.0], ([20.0, 20.0], ("e", kind, [2.0, 0.0])))
    document["measurements"][0]["config"]["parameters"] = [{"name": "e", "fixed": False}]
    model, counts = read_histfactory(document)
    assert_equal_to_pyhf(model, counts, document)
    assert "100%: 'e[1]'" in model.notes[0]


def test_settings_under_a_misspelt_name_are_refused(workspace):
    workspace["measurements"][0]["config"]["parameters"].append({"name": "K_top", "fixed": True})
    with pytest.raises(InputError, match="settings for 'K_top', which no sample uses, and none for 'k_top'"):
        read_histfactory(workspace)
