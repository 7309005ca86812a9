"""From the graph of a RooFit model to one of our own.

Functions become terms of the one expression graph. A channel whose pdfs are all flat in bins becomes counts
of a `TemplateModel`, and any other becomes an `UnbinnedModel`. Constraint terms become priors.
"""

from refprior.io.roofit.building.likelihood import build

__all__ = ["build"]
