"""Converts Matplotlib figures to inline SVG that follows the page's light and dark themes."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import matplotlib.style
from lxml import etree
from markupsafe import Markup
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

DPI = 72  # one point is then one SVG pixel
SERIES_COLOR_COUNT = 6
CSS_COLOR_VARIABLES = (
    "background",
    "muted",
    "border",
    *(f"series-{index}" for index in range(SERIES_COLOR_COUNT)),
)
# Matplotlib accepts only literal colors, so plots use these, and `render_svg` replaces each
# with its variable from templates/style.html.
PLACEHOLDER_COLORS = {
    name: f"#0001{index:02x}" for index, name in enumerate(CSS_COLOR_VARIABLES, start=1)
}
RC_PARAMS = {
    "svg.fonttype": "none",  # the browser draws the text, in a font that has the script
    "text.parse_math": False,
    "text.hinting": "none",  # the browser does not round glyph widths either
    "font.size": 12,
    "axes.facecolor": "none",
    "axes.edgecolor": PLACEHOLDER_COLORS["border"],
    "axes.labelcolor": PLACEHOLDER_COLORS["muted"],
    "grid.color": PLACEHOLDER_COLORS["border"],
    "xtick.color": PLACEHOLDER_COLORS["border"],
    "xtick.labelcolor": PLACEHOLDER_COLORS["muted"],
    "ytick.labelcolor": PLACEHOLDER_COLORS["muted"],
}

_SVG_NAMESPACE = "{http://www.w3.org/2000/svg}"
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\ufffe\uffff]")


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply RC_PARAMS in place of the user's matplotlibrc. Draw and render figures inside it."""
    with matplotlib.style.context(["default", RC_PARAMS]), warnings.catch_warnings():
        # Matplotlib's font only measures the text, and its fallback glyph is wide enough.
        warnings.filterwarnings("ignore", message=r"Glyph \d+ .* missing from font")
        yield


def create_figure(width: int, height: int) -> Figure:
    """Return a transparent figure of `width` by `height` pixels that pyplot does not track."""
    figure = Figure(figsize=(width / DPI, height / DPI), dpi=DPI, frameon=False)
    FigureCanvasAgg(figure)
    return figure


def get_series_color(index: int) -> str:
    """Return the placeholder color of the data series `index`."""
    return PLACEHOLDER_COLORS[f"series-{index % SERIES_COLOR_COUNT}"]


def replace_control_characters(text: str) -> str:
    """Return `text` with a space for each control character, most of which XML forbids."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def render_svg(
    figure: Figure, *, element_id: str, description: str, tooltips: Mapping[str, str] | None = None
) -> Markup:
    """Return `figure` as an <svg> element that scales to the width of its container.

    `element_id` must be unique in the page, and `description` is for screen readers. `tooltips`
    maps an artist's gid to its tooltip. Each gid becomes a CSS class.
    """
    buffer = io.BytesIO()
    # Matplotlib derives the ids of markers and clip paths from the salt, which is otherwise random.
    with matplotlib.rc_context({"svg.hashsalt": element_id}):
        figure.savefig(buffer, format="svg")
    root = etree.fromstring(buffer.getvalue())
    # The metadata has a timestamp, and the style sheet would apply to the whole page.
    etree.strip_elements(root, f"{_SVG_NAMESPACE}metadata", f"{_SVG_NAMESPACE}style")
    etree.strip_attributes(root, "version")
    del root.attrib["width"]
    del root.attrib["height"]
    root.attrib.update({"id": element_id, "role": "img", "aria-label": description})

    for group in root.iterfind(f".//{_SVG_NAMESPACE}g[@id]"):
        gid = group.attrib.pop("id")  # every figure has the same ones, such as "axes_1"
        group.set("class", gid)
        if tooltips and gid in tooltips:
            title = etree.SubElement(group, f"{_SVG_NAMESPACE}title")
            title.text = replace_control_characters(tooltips[gid])
    for element in root.iterfind(".//*[@style]"):
        element.set("style", _replace_placeholder_colors(element.attrib["style"]))
    etree.cleanup_namespaces(root)
    return Markup(etree.tostring(root, encoding="unicode"))


def _replace_placeholder_colors(style: str) -> str:
    for name, placeholder in PLACEHOLDER_COLORS.items():
        style = style.replace(placeholder, f"var(--{name})")
    return style
