"""The engine for parameters of interest that enter the counts in any way."""
