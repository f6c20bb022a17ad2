"""Pictures as data URLs, so that a page needs no other file."""

import base64
import io
import warnings
from typing import Any

from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#666666"
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "shiftzoo",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def data_url(media_type: str, contents: bytes) -> str:
    """An address that holds a file's contents, so that the page needs no other file."""
    return f"data:{media_type};base64,{base64.b64encode(contents).decode()}"


def svg_url(figure: Figure) -> str:
    """The figure as SVG in a data URL."""
    file = io.BytesIO()
    canvas: Any = FigureCanvasSVG(figure)
    with warnings.catch_warnings():
        # Text stays text in the SVG, so the browser draws the letters that matplotlib's own font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        canvas.print_svg(file, metadata={"Date": None, "Creator": None})  # `savefig` would draw it twice
    return data_url("image/svg+xml", file.getvalue())
