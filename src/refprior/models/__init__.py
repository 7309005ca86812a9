"""Joint descriptions of a measurement. Models hold no data."""

import lazy_loader

# For ``rp.priors``.
__getattr__, __dir__, _ = lazy_loader.attach(__name__, submodules=["priors"])
