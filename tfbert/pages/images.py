"""Figures as data URIs, all in one style."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

import matplotlib as mpl
from matplotlib.figure import Figure

_STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, so labels in any script show
    "text.parse_math": False,  # a label may hold a $
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}

P = ParamSpec("P")


def as_image(draw: Callable[P, Figure]) -> Callable[P, str]:
    @wraps(draw)
    def image(*args: P.args, **kwargs: P.kwargs) -> str:
        svg = io.BytesIO()
        with mpl.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph .* missing")
            draw(*args, **kwargs).savefig(svg, format="svg", metadata={"Date": None})
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

    return image
