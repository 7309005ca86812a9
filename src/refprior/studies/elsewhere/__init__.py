"""The look-elsewhere effect: how significant the largest of many excesses is."""

from refprior.studies.elsewhere.result import GlobalSignificance
from refprior.studies.elsewhere.study import look_elsewhere

__all__ = ["GlobalSignificance", "look_elsewhere"]
