"""The search procedure under any of its discovery rules."""

from typing import Any

from refprior.engines.protocol import Loss
from refprior.engines.select import PriorLike
from refprior.inference.decision import DISCOVERY_CREDIBILITY, Rule, Search, check_rule, search_of
from refprior.inference.posteriors import posterior
from refprior.models.protocol import Model


def search(
    model: Model,
    observed: Any,
    prior: PriorLike = "method1",
    discovery_credibility: float = DISCOVERY_CREDIBILITY,
    interval_credibility: float = 0.68,
    limit_credibility: float = 0.95,
    loss: Loss | None = None,
    *,
    rule: Rule = "confirmed",
    executor: Any = None,
    **sampling: Any,
) -> Search:
    """Claim a discovery and give an interval, or make no claim and give a limit.

    Further keywords are those of `posterior`.

    Parameters
    ----------
    rule
        ``"intrinsic"`` is Demortier's rule: the intrinsic interval at ``discovery_credibility`` must
        leave out the null. ``"confirmed"`` also needs the background-only significance Z_PP to pass
        the same threshold, and so makes no claim where Z_PP has no value. ``"calibrated"`` needs only the
        BRC's background-only p-value to lie below ``1 − discovery_credibility``. No rule claims a
        discovery while the background-only fit leans on a declared bound.
    executor
        Takes the toys of the calibrated rule, as in `expected_limits`.

    References
    ----------
    Demortier, "Search procedures in high energy physics", O-Bayes09.
    """
    check_rule(rule)
    post = posterior(model, observed, prior, **sampling)
    levels = discovery_credibility, interval_credibility, limit_credibility
    if rule != "calibrated":
        return search_of(post, *levels, loss, rule)
    from refprior.studies.calibration import calibrated_search

    return calibrated_search(post, *levels, loss, rule=rule, executor=executor)
