"""The plots' shared style, and rendering a figure as inline SVG."""

import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

from markupsafe import Markup
from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

BLUE, ORANGE, GREEN, PURPLE, GREY, INK = "#2b6cb0", "#dd6b20", "#2f855a", "#805ad5", "#a0aec0", "#1a202c"
WIDTH = 10.5
_STYLE = {
    # Labels are users' text: never formulas, and written as escaped text, which the browser has fonts for.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 8.5,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.wspace": 0.06,
    "figure.constrained_layout.hspace": 0.06,
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, PURPLE, "#b83280", "#319795", "#975a16"]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.titlelocation": "left",
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8edf3",
    "legend.frameon": False,
    "lines.markersize": 5,
    **dict.fromkeys(("xtick.color", "ytick.color", "axes.labelcolor"), "#4a5568"),
    "text.color": INK,
}
Arguments = ParamSpec("Arguments")


def render_svg(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Markup]:
    @wraps(draw)
    def draw_svg(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Markup:
        svg = io.StringIO()
        # With a fixed salt, an SVG id is a hash of what it names, so the plots of one page cannot clash.
        with style.context(["default", _STYLE, {"svg.hashsalt": "gofa"}]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
            metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            draw(*args, **kwargs).savefig(svg, format="svg", metadata=metadata)
        return Markup(svg.getvalue()[svg.getvalue().index("<svg") :])

    return draw_svg


def format_label(text: str, width: int) -> str:
    """One line of printable characters, at most `width` long."""
    line = " ".join("".join(character if character.isprintable() else " " for character in text).split())
    return line if len(line) <= width else f"{line[: width - 1].rstrip()}…"
