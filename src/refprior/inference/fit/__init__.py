"""What the data say about the nuisances and the yields, and how well the model describes them."""

from refprior.inference.fit.making import background_fit, fit_summary
from refprior.inference.fit.summary import BinYield, FitSummary

__all__ = ["BinYield", "FitSummary", "background_fit", "fit_summary"]
