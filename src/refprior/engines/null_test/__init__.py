"""The background-only test: the tail of the profile likelihood ratio, under the prior predictive."""
