"""Averages over alternative models of the same data."""
