"""Choose the engine for an unbinned model."""

from typing import Any, NoReturn

from refprior.engines.free_parameters import check_method
from refprior.engines.protocol import Engine, Prior, Sampling
from refprior.engines.unbinned.engine import UnbinnedEngine
from refprior.errors import InputError
from refprior.models.unbinned.joint import JointModel
from refprior.models.unbinned.model import UnbinnedModel


def make_engine(model: UnbinnedModel | JointModel, prior: Prior) -> Engine:
    """The engine for this model's parts."""
    has_signal = any(yields[0] > 0 for yields in model.layout.central_yields)
    if not has_signal and not model.is_blinded:
        raise InputError("signal is 0 in every category, so the events say nothing about it; give its yield")
    check_method(prior, [model.layout.names[k] for k in model.layout.free])
    if isinstance(model, JointModel) and model.separate is not None:
        from refprior.engines.unbinned.combined import CombinedEngine

        own = UnbinnedEngine(model, prior)
        return CombinedEngine(model, prior, UnbinnedEngine(model, Prior("method1"), prior.is_flat), own)
    if not has_signal:
        return _SidebandEngine(model, prior)
    from refprior.engines.unbinned.counted import as_counting

    return as_counting(model, prior) or UnbinnedEngine(model, prior)


class _SidebandEngine(UnbinnedEngine):
    """Sidebands that no signal reaches still measure the background."""

    def marginal(self, observed: Any, sampling: Sampling) -> NoReturn:
        raise InputError(
            "all of the signal lies in the blind window, so the sidebands say nothing about it; ask for "
            "expected results or a background-only fit, or use Asimov data"
        )
