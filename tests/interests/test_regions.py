"""Joint results of several parameters: regions, correlations, draws and what is published."""

import json
import math

import numpy as np
import pytest
import yaml
from interest_oracle import LINE, POSITIVE, Case
from scipy.special import kl_div

import refprior as rp
from refprior.display.report import strict_json
from refprior.inference.regions import Relief
from refprior.models.interests import InterestModel

STRENGTHS = Case(
    {"a": POSITIVE, "b": POSITIVE},
    {(0, 0): [22, 7, 2], (1, 0): [8, 3, 0.5], (0, 1): [1, 2, 2.5]},
    [31, 12, 6],
)


def couplings(angle=0.0):
    """Squares of amplitudes that are linear in two couplings, whose axes are turned by an angle."""
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    standard, (a, b) = np.array([1.0, 0.4, 0.3]), turn @ [[2.0, 0.3, 1.0], [0.2, 1.8, -1.0]]
    terms = {(0, 0): standard**2 + [20, 10, 15], (1, 0): 2 * standard * a, (0, 1): 2 * standard * b}
    terms |= {(2, 0): a * a, (0, 2): b * b, (1, 1): 2 * a * b}
    return Case({"a": LINE, "b": LINE}, terms, [62, 41, 17]), turn


def joint_of(case, **options):
    return rp.joint_posterior(case.model(), case.counts, workers=1, **options)


@pytest.fixture(scope="module", params=[STRENGTHS, couplings()[0]], ids=["strengths", "couplings"])
def solved(request):
    edges, masses = request.param.grid(cells=110)
    centres = np.stack(np.meshgrid(*(0.5 * (e[1:] + e[:-1]) for e in edges), indexing="ij"), axis=-1)
    cell = math.prod(e[1] - e[0] for e in edges)
    return request.param, joint_of(request.param), centres.reshape(-1, 2), masses.ravel(), cell


def expected_losses(case, points, masses, estimates):
    truths = np.argsort(-masses)[: np.searchsorted(np.cumsum(np.sort(masses)[::-1]), 0.9995)]
    a, b = case.means(points[truths])[:, None], case.means(estimates)
    return masses[truths] @ np.minimum(kl_div(a, b).sum(axis=2), kl_div(b, a).sum(axis=2))


@pytest.mark.parametrize("kind", ["hpd", "intrinsic"])
def test_regions_agree_with_those_on_a_grid(solved, kind):
    case, joint, points, masses, cell = solved
    near = np.flatnonzero(masses > 1e-5 * masses.max())[::5]
    heights = -masses[near] if kind == "hpd" else expected_losses(case, points, masses, points[near])
    order = near[np.argsort(heights)]
    shares = np.cumsum(masses[order]) / masses[order].sum()
    region = joint.region(credibility=0.9, kind=kind)
    inside = np.array([point in region for point in points[order]])
    assert inside[shares < 0.85].all()
    assert not inside[shares > 0.95].any()
    # Every fifth cell was taken, which leaves the grid's area an error of about 3%.
    area = 5 * cell * np.searchsorted(shares, 0.9)
    assert abs(region.area - area) < 4 * math.hypot(region.area.error, 0.03 * area)


def test_the_correlation_and_the_brc_agree_with_the_grid(solved):
    case, joint, points, masses, _ = solved
    covariance = np.cov(points.T, aweights=masses)
    correlation, brc = joint.correlation("a", "b"), joint.brc()
    assert abs(correlation - covariance[0, 1] / np.sqrt(np.diag(covariance).prod())) < 4 * correlation.error
    assert abs(brc - expected_losses(case, points, masses, np.zeros((1, 2)))[0]) < 4 * brc.error


@pytest.mark.parametrize("angle", [0.5, 2.0])
def test_rotating_two_couplings_rotates_their_region(angle):
    (case, _), (turned, turn) = couplings(), couplings(angle)
    plain, rotated = joint_of(case), joint_of(turned, seed=1)
    for kind in ("hpd", "intrinsic"):
        narrow, region, wide = (plain.region(credibility=c, kind=kind) for c in (0.6, 0.75, 0.87))
        other = rotated.region(credibility=0.75, kind=kind)
        assert len(other.pieces) == len(region.pieces) > 1
        assert abs(other.area - region.area) < 4 * math.hypot(other.area.error, region.area.error)
        assert all(point in wide and point not in narrow for point in np.concatenate(other.edges)[::7] @ turn)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_draws_suit_arviz(solved):
    import arviz

    draws = arviz.dict_to_dataset(solved[1].draws)
    assert float(arviz.rhat(draws)["a"]) < 1.01
    assert float(arviz.ess(draws)["b"]) > 1000


def test_bad_requests_are_refused(solved):
    joint = solved[1]
    with pytest.raises(rp.InputError, match="two different"):
        joint.region("a", "a")
    with pytest.raises(rp.ComputationError, match="draws lie beyond"):
        joint.region(credibility=0.99999)
    with pytest.raises(rp.InputError, match="two parameters of interest"):
        rp.joint_posterior(joint.model.freeze("b"), joint.observed)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:jsonschema:DeprecationWarning")
def test_the_report_and_the_hepdata_record_hold_the_regions(tmp_path):
    from hepdata_validator.full_submission_validator import FullSubmissionValidator

    joint = joint_of(STRENGTHS, tolerance=0.01)
    rp.write_report(joint, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.count("<img") == 3
    assert all(text in page for text in ("95% intrinsic region", "Joint BRC", "determinant"))
    rp.write_hepdata(joint, tmp_path / "record", energy=13000)
    assert FullSubmissionValidator(autoload_remote_schemas=False).validate(directory=str(tmp_path / "record"))
    table = yaml.safe_load((tmp_path / "record" / "pair_1_95_percent_intrinsic_region.yaml").read_text())
    edge = [
        [row["value"] for row in table[f"{kind}_variables"][0]["values"]]
        for kind in ("independent", "dependent")
    ]
    np.testing.assert_allclose(np.transpose(edge), joint.region().edges[0], atol=0.01)
    assert set(json.loads(json.dumps(strict_json(joint.as_dict())))["pois"]) == {"a", "b"}


def test_the_error_of_a_mode_ignores_ground_without_draws(solved):
    _, joint, *_ = solved
    draws = np.stack([joint.draws[name].reshape(8, -1) for name in "ab"], axis=-1)
    centre, widths = draws.mean(axis=(0, 1)), draws.std(axis=(0, 1))

    def bowl(points):
        heights = 0.5 * (((points - centre) / widths) ** 2).sum(axis=1)
        return heights * (1 + 0.5 * np.outer(np.sin(np.arange(9)), heights > 6))

    bowl.accuracy = 0.0
    region = Relief(bowl, draws, [joint[name].density for name in "ab"]).region(("a", "b"), 0.9, "hpd", joint)
    assert np.array(region.estimate) == pytest.approx(centre, abs=0.01 * widths.max())
    assert ([own.error for own in region.estimate] < 0.05 * widths).all()


def test_a_parameter_without_a_null_gets_no_mark():
    model = InterestModel(STRENGTHS.model().whole, {"a": 0.0, "b": None})
    joint = rp.joint_posterior(model, STRENGTHS.counts, tolerance=0.02, workers=1)
    null, _ = rp.plots.regions(joint, kind="hpd").lines
    assert (list(null.get_xdata()), null.get_marker()) == ([0, 0], "None")
