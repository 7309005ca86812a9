"""Sphinx's settings. Build the manual with: sphinx-build -W docs build/manual"""

from importlib.metadata import version as _version

project = "refprior"
release = _version("refprior")
copyright = "2027, the refprior developers"

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
default_role = "code"
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "none"
napoleon_use_ivar = True
html_theme = "furo"
html_title = "refprior"
