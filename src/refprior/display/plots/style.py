"""The look that the figures share. Styles hold only while a figure is made or saved."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias, TypedDict, Unpack

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.ticker import AutoMinorLocator, FuncFormatter, LogLocator, NullFormatter

from refprior.display.plots.figures import Destination, new_figure, plain, save, styled
from refprior.errors import InputError

Style: TypeAlias = str | Mapping[str, Any] | None
Entries: TypeAlias = dict[str, Any]
"""A legend's handles, by their text."""

# Petroff's palette, which stays distinct under the common colour-vision deficiencies.
BLUE, YELLOW, RED, GREY, PURPLE = "#3f90da", "#ffa90e", "#bd1f01", "#717581", "#832db6"
STRENGTH = "Signal strength"
SHIFTED = "Shifted prior means"
"""The legend's text for points whose nuisances move the yields' prior means enough to matter."""

EXPERIMENTS = {
    "atlas": "ATLAS",
    "cms": "CMS",
    "lhcb": "LHCb2",
    "alice": "ALICE",
    "dune": "DUNE",
    "root": "ROOT",
}
_HOUSE = {
    "figure.figsize": (7.0, 5.25),
    "font.size": 12,
    "legend.fontsize": "small",
    "xaxis.labellocation": "right",
    "yaxis.labellocation": "top",
    **{
        f"{axis}tick.{key}": value for axis in "xy" for key, value in (("direction", "in"), ("major.size", 7))
    },
    **{
        f"{axis}tick.{key}": value
        for axis in "xy"
        for key, value in (("minor.visible", 1), ("minor.size", 3.5))
    },
    "xtick.major.pad": 6,
    "ytick.major.pad": 5,
    "xtick.top": True,
    "ytick.right": True,
}


class Look(TypedDict, total=False):
    """The keywords of every figure. Texts given here may hold LaTeX between dollar signs.

    Attributes
    ----------
    ax
        The Axes to draw on; by default those of a new figure.
    style
        ``"ATLAS"``, ``"CMS"``, ``"LHCb"``, ``"ALICE"``, ``"DUNE"`` or ``"ROOT"`` from mplhep, the name of
        a Matplotlib style, or a dict of rcParams.
    experiment
        Such as ``"ATLAS Internal"``: written above the frame, with the first word in bold.
    caption
        Such as the energy and the luminosity: written above the frame, on the right.
    """

    ax: Axes | None
    style: Style
    xlabel: str | None
    ylabel: str | None
    experiment: str | None
    caption: str | None


def settings_of(style: Style) -> dict[str, Any]:
    """The rcParams of a style. Without one, those that the user has set prevail over ours."""
    if style is None:
        return {k: v for k, v in _HOUSE.items() if mpl.rcParams[k] == mpl.rcParamsDefault[k]}  # type: ignore[index]
    if not isinstance(style, str):
        return {**_HOUSE, **style}
    if style.lower() in EXPERIMENTS:
        import mplhep

        chosen = getattr(mplhep.style, EXPERIMENTS[style.lower()])
        return {
            **_HOUSE,
            **{key: value for key, value in chosen.items() if not key.startswith("figure.subplot")},
        }
    from matplotlib.style import library

    if style not in library:
        raise InputError(
            f"no style is named {style!r}; choose ATLAS, CMS, LHCb, ALICE, DUNE, ROOT or one of Matplotlib's"
        )
    return {**_HOUSE, **{str(key): value for key, value in library[style].items()}}


def check_look(**look: Unpack[Look]) -> None:
    """Refuse an unknown keyword or style, or a text that can't be typeset."""
    if unknown := look.keys() - Look.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    with styled(settings_of(look.get("style"))):
        for key in ("xlabel", "ylabel", "experiment", "caption"):
            _check_latex(key, str(look.get(key) or ""))


@contextmanager
def canvas(path: Destination, look: Look, shape: tuple[float, float] = (1.0, 1.0)) -> Iterator[Axes]:
    """The Axes to draw on, under the style; afterwards they get the user's texts and are saved.

    ``shape`` stretches the style's width and height.
    """
    check_look(**look)
    axes, style = look.get("ax"), look.get("style")
    settings = {} if axes is not None and style is None else settings_of(style)
    with styled(settings):
        # Matplotlib would look a generic family up only when the style no longer holds.
        settings["font.family"] = mpl.rcParams["font.family"] = _installed_fonts()
        if axes is None:
            width, height = np.multiply(mpl.rcParams["figure.figsize"], shape)
            axes = new_figure(width, height, settings).add_subplot()
        elif style is not None:
            _restyle(axes)
        yield axes
        _write_texts(axes, look)
        save(axes, path)


@contextmanager
def own_figure(path: Destination, width: float = 7.0, height: float = 4.5) -> Iterator[Figure]:
    """An empty figure of this size in inches, under the default style; afterwards it is saved."""
    settings = settings_of(None)
    with styled(settings):
        yield (figure := new_figure(width, height, settings))
        save(figure.axes[0], path)


def font_size() -> float:
    """That of legends, in points: the style's, unless that is tiny beside its axes' labels."""
    sizes = mpl.rcParams["legend.fontsize"], mpl.rcParams["axes.labelsize"]
    legend, label = (FontProperties(size=size).get_size_in_points() for size in sizes)
    return max(legend, 0.65 * label)


def line_width() -> float:
    """That of a figure's main curve, in proportion to the style's letters."""
    return font_size() / 6.5


def name_axis(axis: Axis, text: str, logarithmic: bool = False) -> None:
    """Give an axis its scale, and a label that is never read as LaTeX."""
    axis.set_label_text(plain(text), parse_math=False, usetex=False)
    if logarithmic:
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]


def number_short_logarithms(axis: Axis) -> None:
    """Number a logarithmic axis at 1, 2 and 5 if it spans too little for powers of ten."""
    low, high = axis.get_view_interval()
    if axis.get_scale() == "log" and high < 60 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())


def with_data_named(entries: Entries, word: str) -> Entries:
    """The entries with another word in place of "observed", such as "Asimov"."""
    return {k.replace("Observed", word.capitalize()).replace("observed", word): v for k, v in entries.items()}


def add_legend(axes: Axes, entries: Entries, title: str = "", clear: bool = True, columns: int = 2) -> None:
    """A legend across the top of the frame. ``clear`` raises the frame's top until it covers nothing."""
    size, columns = font_size(), columns if len(entries) > 2 else 1
    frame = axes.get_window_extent()
    for _ in range(2):
        legend = axes.legend(
            list(entries.values()),
            list(entries),
            title=plain(title),
            loc="upper left",
            ncols=columns,
            alignment="left",
            frameon=False,
            fontsize=size,
            title_fontsize=size,
            borderpad=0.4,
            borderaxespad=0.9,
            handlelength=2.2,
            columnspacing=1.4,
            labelspacing=0.4,
        )
        legend.get_title().set(parse_math=False, usetex=False)
        box = legend.get_window_extent()
        if box.width < 0.9 * frame.width:
            break
        size *= 0.88 * frame.width / box.width
    if clear:
        share = min((frame.y1 - box.y0) / frame.height + 0.02, 0.6)
        scale = axes.yaxis.get_transform()
        low, high = scale.transform(np.array(axes.get_ylim()))
        axes.set_ylim(*scale.inverted().transform(np.array([low, low + (high - low) / (1 - share)])))


def _installed_fonts() -> list[str]:
    installed = {font.name for font in fontManager.ttflist}
    families = mpl.rcParams["font.family"]
    names = [name for family in families for name in mpl.rcParams.get(f"font.{family}", [family])]  # type: ignore[call-overload]
    # Matplotlib's own font has the letters that others lack.
    return list(dict.fromkeys([*[name for name in names if name in installed][:1], "DejaVu Sans"]))


def _restyle(axes: Axes) -> None:
    """Bring Axes that were made under other settings to the present ones."""
    settings: Any = mpl.rcParams
    axes.spines[:].set_linewidth(settings["axes.linewidth"])
    for name, axis, far in (("x", axes.xaxis, "top"), ("y", axes.yaxis, "right")):
        axis.set_minor_locator(AutoMinorLocator())
        for which in ("major", "minor"):
            axis.set_tick_params(
                which,
                direction=settings[f"{name}tick.direction"],
                length=settings[f"{name}tick.{which}.size"],
                labelsize=FontProperties(size=settings[f"{name}tick.labelsize"]).get_size_in_points(),
                labelfontfamily=settings["font.family"],
                **{far: settings[f"{name}tick.{far}"]},
            )
        getattr(axes, f"set_{name}label")("", size=settings["axes.labelsize"], family=settings["font.family"])


def _write_texts(axes: Axes, look: Look) -> None:
    # In a figure of ours, a panel below may carry the x axis.
    panels = [axes] if look.get("ax") else axes.figure.axes
    lowest = next(panel for panel in panels[::-1] if panel in axes.get_shared_x_axes().get_siblings(axes))
    for axis, text in ((lowest.xaxis, look.get("xlabel")), (axes.yaxis, look.get("ylabel"))):
        if text is not None:
            axis.set_label_text(text, parse_math=True, usetex=mpl.rcParams["text.usetex"])
    size = 1.1 * font_size()
    above: dict[str, Any] = {"textcoords": "offset points", "va": "baseline"}
    # They go over a second scale or a legend that stands on the frame.
    boxes = [part.get_tightbbox() for part in (*axes.child_axes, axes.get_legend()) if part]
    rise = max([0.0, *(box.y1 - axes.bbox.y1 for box in boxes if box)])
    lift = 0.5 * size + 72 * rise / axes.figure.dpi
    if experiment := look.get("experiment"):
        name, _, status = experiment.partition(" ")
        slanted = name == "ATLAS"
        font: dict[str, Any] = {
            "size": 1.3 * size,
            "weight": "bold",
            "style": "italic" if slanted else "normal",
        }
        first = axes.annotate(name, (0, 1), (0, lift), "axes fraction", **font, **above)
        slant = "italic" if name == "CMS" else "normal"
        axes.annotate(
            status, (1, 1), (0.4 * size, lift), (first, "axes fraction"), size=size, style=slant, **above
        )
    if caption := look.get("caption"):
        axes.annotate(caption, (1, 1), (0, lift), "axes fraction", ha="right", size=size, **above)


def _check_latex(key: str, text: str) -> None:
    from matplotlib.cbook import is_math_text
    from matplotlib.mathtext import MathTextParser

    for line in () if mpl.rcParams["text.usetex"] else filter(is_math_text, text.split("\n")):
        try:
            MathTextParser("path").parse(line)
        except ValueError as error:
            reason = str(error).strip().splitlines()[-1]
            raise InputError(f"cannot typeset the {key} {text!r}: {reason}") from None
