"""What can be said of a model without fitting it."""
