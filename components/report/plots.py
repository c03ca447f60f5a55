"""Draws the learning curves and the sentence embedding plot with Matplotlib."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from adjustText import adjust_text
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import Bbox

from backwords.components.report.projection import Projection
from backwords.components.report.svg import (
    PLACEHOLDER_COLORS,
    create_figure,
    get_series_color,
    render_svg,
    replace_control_characters,
    use_report_style,
)

# Sizes are (width, height) in pixels.
CURVE_SIZE = (420, 240)
WIDE_SCATTER_SIZE = (900, 420)
NARROW_SCATTER_SIZE = (340, 320)

MAX_MARKER_COUNT = 30  # more markers would hide the curve
MIN_LOG_SCALE_RATIO = 5  # of the largest value to the smallest
MAX_SUBDIVIDED_LOG_SCALE_RATIO = 300  # above it, only powers of 10 get a tick
MAX_LABEL_WIDTH = 60  # in characters, of which East Asian wide ones count twice
SCATTER_MARGIN = 0.2  # of the data range, on each side
MARKER_PADDING = 6  # pixels around a marker's center
LABEL_PADDING = 2  # pixels around a label
LAYOUT_ITERATION_COUNT = 100

TrainingSummary = Mapping[str, Any]  # the "training" entry of a trained model's header


def render_learning_curves(
    training_summaries: Sequence[TrainingSummary], metric: str
) -> Markup | None:
    """Return the SVG of `draw_learning_curves`, or None if `training_summaries` has no curve."""
    if not any(summary.get("curve") for summary in training_summaries):
        return None
    with use_report_style():
        figure = draw_learning_curves(training_summaries, metric)
        return render_svg(figure, element_id=f"{metric}-curves", description=f"{metric} by epoch")


def render_projection(projection: Projection, *, numbered: bool) -> Markup:
    """Return the SVG of `projection`; if `numbered`, a narrow one with numbers for labels."""
    if numbered:
        labels = [str(index + 1) for index in range(len(projection.sentences))]
    else:
        labels = [_format_label(sentence) for sentence in projection.sentences]
    with use_report_style():
        figure = draw_scatter_plot(
            projection.points,
            labels=labels,
            group_indices=projection.group_indices,
            size=NARROW_SCATTER_SIZE if numbered else WIDE_SCATTER_SIZE,
        )
        return render_svg(
            figure,
            element_id="numbered-projection" if numbered else "projection",
            description="First two principal components of the sentence embeddings",
            tooltips={f"label-{index}": text for index, text in enumerate(projection.sentences)},
        )


def draw_learning_curves(training_summaries: Sequence[TrainingSummary], metric: str) -> Figure:
    """Return a plot of `metric` by epoch, with a curve for each of `training_summaries`.

    `metric` is "loss" or "perplexity". A ring marks the validation whose weights were exported.
    """
    figure = create_figure(*CURVE_SIZE)
    figure.set_layout_engine("constrained")
    axes = figure.add_subplot()
    all_values = []
    for index, summary in enumerate(training_summaries):
        validations = summary.get("curve", [])
        epochs = [validation["epoch"] for validation in validations]
        values = [validation[metric] for validation in validations]
        color = get_series_color(index)
        marker = "o" if len(validations) <= MAX_MARKER_COUNT else "none"
        axes.plot(epochs, values, color=color, linewidth=1.8, marker=marker, markersize=4)
        for validation in validations:
            if validation["step"] == summary.get("kept_step"):
                axes.plot(
                    validation["epoch"],
                    validation[metric],
                    color=color,
                    marker="o",
                    markersize=12,
                    markeredgewidth=1.8,
                    fillstyle="none",
                    clip_on=False,
                    gid=f"selected-checkpoint member-{index}",
                )
        all_values += values

    axes.set_xlabel("Epoch")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(nbins=6, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(_format_tick)
    _configure_value_axis(axes, min(all_values), max(all_values))
    axes.spines[["left", "top", "right"]].set_visible(False)
    return figure


def draw_scatter_plot(
    points: np.ndarray,
    *,
    labels: Sequence[str],
    group_indices: Sequence[int],
    size: tuple[int, int],
) -> Figure:
    """Return a plot of `points` [N, 2] with their `labels`, colored by `group_indices`.

    `size` is the width and the height in pixels. Labels are moved apart, and a line connects
    each to its point.
    """
    width, height = size
    figure = create_figure(width, height)
    # Data coordinates are pixels, so they compare directly with the extents of the labels.
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(0, height))
    axes.set_axis_off()
    positions = _scale_to_unit_square(points) * size
    colors = [get_series_color(group_index) for group_index in group_indices]
    x, y = positions.T
    axes.scatter(x, y, s=80, c=colors, edgecolors=PLACEHOLDER_COLORS["background"], zorder=4)
    texts = [
        axes.text(
            label_x, label_y, label, color=color, ha="center", va="center", gid=f"label-{index}"
        )
        for index, (label_x, label_y, label, color) in enumerate(
            zip(x, y, labels, colors, strict=True)
        )
    ]
    # The default limit is a duration, which would make the layout depend on the machine.
    adjust_text(texts, ax=axes, expand=(1.1, 1.8), iter_lim=LAYOUT_ITERATION_COUNT)
    _resolve_overlaps(axes, texts, positions)
    for text, position in zip(texts, positions, strict=True):
        _connect_label(axes, text, position)
    return figure


def _configure_value_axis(axes: Axes, min_value: float, max_value: float) -> None:
    # On a linear scale the first epochs would flatten the last ones, where the models differ.
    if min_value > 0 and max_value > MIN_LOG_SCALE_RATIO * min_value:
        is_subdivided = max_value < MAX_SUBDIVIDED_LOG_SCALE_RATIO * min_value
        axes.set_yscale("log")
        axes.set_ylabel("Log scale")
        axes.yaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if is_subdivided else (1,), numticks=8)
        )
        axes.yaxis.set_minor_locator(NullLocator())
    else:
        axes.yaxis.set_major_locator(MaxNLocator(nbins=6, steps=[1, 2, 5, 10]))
        is_constant = max_value - min_value <= max_value / 100
        if is_constant and max_value > 0:
            axes.set_ylim(0.9 * min_value, 1.1 * max_value)  # or the ticks would round alike
    axes.yaxis.set_major_formatter(_format_tick)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="y")


def _format_tick(value: float, _index: float) -> str:
    return f"{value:,g}"


def _format_label(sentence: str) -> str:
    """Return `sentence` on one line, truncated to MAX_LABEL_WIDTH."""
    label = replace_control_characters(sentence)
    width = 0
    for index, character in enumerate(label):
        width += 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1
        if width > MAX_LABEL_WIDTH:
            return f"{label[:index]}…"
    return label


def _scale_to_unit_square(points: np.ndarray) -> np.ndarray:
    """Return `points` [N, 2] centered in the unit square, with SCATTER_MARGIN around them."""
    ranges = np.ptp(points, axis=0)
    # An axis that holds only rounding errors is not magnified.
    ranges = np.where(ranges > 1e-6 * ranges.max(), ranges, np.inf)
    center = (points.min(axis=0) + points.max(axis=0)) / 2
    return 0.5 + (points - center) / ranges / (1 + 2 * SCATTER_MARGIN)


def _resolve_overlaps(axes: Axes, texts: list[Text], positions: np.ndarray) -> None:
    """Move each of `texts` vertically, as little as possible, off the markers and earlier labels.

    adjustText stops in a local minimum when `positions` [N, 2] are clustered, as those of a
    well-trained model are.
    """
    obstacles = [Bbox([position, position]).padded(MARKER_PADDING) for position in positions]
    height = int(axes.bbox.height)
    offsets = sorted(range(-height, height, 2), key=abs)
    for text in texts:
        box = text.get_window_extent().padded(LABEL_PADDING)
        candidates = [
            offset for offset in offsets if box.y0 + offset >= 0 and box.y1 + offset <= height
        ]
        overlap_counts = [
            box.translated(0, offset).count_overlaps(obstacles) for offset in candidates
        ]
        best_offset = candidates[np.argmin(overlap_counts)]
        text.set_y(text.get_position()[1] + best_offset)
        obstacles.append(box.translated(0, best_offset))


def _connect_label(axes: Axes, text: Text, position: np.ndarray) -> None:
    """Draw a line from the point at `position` to its label `text`."""
    x, y = position
    box = text.get_window_extent()
    # The browser's font has another width, so the label is anchored at the end nearest the point.
    if x < box.x0 + box.width / 4:
        text.set(x=box.x0, horizontalalignment="left")
    elif x > box.x1 - box.width / 4:
        text.set(x=box.x1, horizontalalignment="right")
    end_x = np.clip(x, box.x0, box.x1)
    end_y = np.clip(y, box.y0, box.y1)
    axes.plot([x, end_x], [y, end_y], color=text.get_color(), linewidth=1, alpha=0.45)
