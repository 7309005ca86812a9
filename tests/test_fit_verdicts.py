"""The words that go with a goodness-of-fit p-value."""

from dataclasses import replace

import pytest
from scipy import stats

import refprior as rp


@pytest.fixture(scope="module")
def summary():
    model = rp.UnbinnedModel(1, 3, (0, 10), stats.norm(5, 1), stats.uniform(0, 10))
    return rp.fit_summary(rp.posterior(model, [1, 5, 8]), draws=200)


@pytest.mark.parametrize(
    ("p", "error", "words"),
    [
        (0, 0.00025, "is below 0.00075: the model describes the data poorly."),
        (0.012, 0.0005, ": there is evidence of a poor fit."),
        (
            0.012,
            0.002,
            "0.0120 ± 0.0020: within its error, between “the model describes the data poorly” and",
        ),
        (0.07, 0.004, ": there is a hint of a poor fit."),
        (0.11, 0.02, "between “there is a hint of a poor fit” and “no sign of a poor fit”."),
        (0.4, 0.01, ": no sign of a poor fit."),
        (1, 0.00025, "is within 0.00075 of 1: the data lie closer"),
    ],
)
def test_the_words_follow_the_p_value_and_its_error(summary, p, error, words):
    summary = replace(summary, p_value=rp.Estimate(p, error))
    assert words in summary.report().conclusion
    assert summary.report().conclusion.endswith(f": {summary.as_dict()['verdict']}.")
