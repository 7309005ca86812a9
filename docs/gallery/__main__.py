"""Regenerate docs/gallery.md and its pictures: python docs/gallery [NAME ...]

With names, only those pictures are redrawn. Each entry's docstring is its heading and caption.
"""

import inspect
import io
import sys
from pathlib import Path

import findings
import matplotlib as mpl
import talks
from PIL import Image

from refprior.display.plots.style import BLUE, GREY, PURPLE, RED, YELLOW

HERE = Path(__file__).parent
INTRODUCTION = """\
# Gallery

These figures show how reference priors behave on a simple counting experiment. Most follow the studies of
Demortier (2009) and Prosper (2010), which the [methods](reference/methods.md#sources) cite. Unless a caption
says otherwise, there is one bin, the prior is Method 1, and the background and the signal yield both have
the mean 1 and the relative uncertainty δ. The strength is called σ here. `python docs/gallery` writes this
page and its pictures.
"""
STYLE = {
    "font.size": 9,
    "axes.titlesize": 9,
    "xtick.direction": "in",
    "ytick.direction": "in",
    "xtick.top": True,
    "ytick.right": True,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "axes.prop_cycle": mpl.cycler(color=[BLUE, YELLOW, RED, PURPLE, GREY]),
}


def section(entry):
    heading, caption = inspect.getdoc(entry).split("\n\n", 1)
    result = entry()
    if not isinstance(result, str):
        buffer = io.BytesIO()
        result.savefig(buffer, dpi=100)
        picture = Image.open(buffer).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
        picture.save(HERE / f"{entry.__name__}.png", optimize=True)
        result = f"![{heading.rstrip('.')}](gallery/{entry.__name__}.png)"
    return f"## {heading.rstrip('.')}\n\n{caption}\n\n{result}\n"


def main(names):
    entries = {entry.__name__: entry for entry in (*talks.ENTRIES, *findings.ENTRIES)}
    if unknown := set(names) - set(entries):
        sys.exit(f"no entry is called {unknown.pop()}; choose from {', '.join(entries)}")
    with mpl.rc_context(STYLE):
        sections = [section(entries[name]) for name in names or entries]
    if names:
        print("\n".join(sections))
    else:
        (HERE.parent / "gallery.md").write_text("\n".join([INTRODUCTION, *sections]), encoding="utf-8")


main(sys.argv[1:])
