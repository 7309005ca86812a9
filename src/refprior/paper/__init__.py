"""What goes into a paper: plots, tables, HEPData records and reports."""

import lazy_loader

# For ``rp.plots``, without loading Matplotlib for tables.
__getattr__, __dir__, _ = lazy_loader.attach(__name__, submodules=["plots"])
