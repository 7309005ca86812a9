"""All drawing, from plain arrays and in one style. The layers above only choose what is drawn."""
