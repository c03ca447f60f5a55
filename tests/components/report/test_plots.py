import warnings
from itertools import combinations

import matplotlib
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from lxml import etree
from matplotlib import pyplot

from backwords.components.report.plots import (
    draw_learning_curves,
    draw_scatter_plot,
    render_learning_curves,
    render_projection,
)
from backwords.components.report.projection import Projection
from backwords.components.report.svg import use_report_style


def make_projection(sentences):
    return Projection(
        sentences=sentences,
        group_indices=[0] * len(sentences),
        points=np.random.default_rng(0).normal(size=(len(sentences), 2)),
        explained_variance_ratio=np.array([0.6, 0.4]),
        same_group_neighbor_count=0,
    )


def get_labels(svg):
    return [element.text for element in etree.fromstring(str(svg)).iterfind(".//{*}text")]


@pytest.mark.parametrize("seed", range(3))
def test_labels_of_clustered_points_do_not_overlap_or_leave_the_plot(seed):
    points = np.random.default_rng(seed).normal(size=(12, 2)) ** 5
    labels = ["A man in a blue shirt is sitting on a bench."] * 12
    with use_report_style():
        figure = draw_scatter_plot(points, labels=labels, group_indices=[0] * 12, size=(900, 420))
        boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    marker_positions = figure.axes[0].collections[0].get_offsets()
    assert len(boxes) == 12
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    for box in boxes:
        assert 0 <= box.x0 < box.x1 <= 900
        assert 0 <= box.y0 < box.y1 <= 420
        assert box.count_contains(marker_positions) == 0


@settings(max_examples=25, deadline=None, derandomize=True)
@given(values=st.lists(st.floats(1e-4, 1e30), min_size=1, max_size=5))
@example(values=[0.0])
@example(values=[2.0, 2.0000001])
@example(values=[2.1, 10.6])
def test_curve_axes_cover_all_values_with_distinct_ticks(make_training_summary, values):
    with use_report_style():
        axes = draw_learning_curves([make_training_summary(*values)], "loss").axes[0]
    assert list(axes.lines[0].get_ydata()) == values
    left, right = axes.get_xlim()
    bottom, top = axes.get_ylim()
    assert left <= 1 <= len(values) <= right
    assert bottom <= min(values) <= max(values) <= top
    ticks = [tick for tick in axes.get_yticks() if bottom <= tick <= top]
    assert 2 <= len(ticks) <= 11
    assert len(set(axes.yaxis.get_major_formatter().format_ticks(ticks))) == len(ticks)


def test_svg_is_independent_of_time_and_matplotlibrc(make_training_summary, sentences):
    def render_plots():
        return [
            render_learning_curves([make_training_summary(9, 4, 1)], "loss"),
            render_projection(make_projection(sentences), numbered=False),
        ]

    expected = render_plots()
    with matplotlib.rc_context({"font.weight": "bold", "axes.grid": True, "text.usetex": True}):
        assert render_plots() == expected


def test_rendering_leaves_no_global_state(sentences):
    render_projection(make_projection(sentences), numbered=True)
    assert pyplot.get_fignums() == []
    assert matplotlib.rcParams["svg.fonttype"] == "path"


def test_labels_in_any_script_are_verbatim_text_without_warnings(caplog):
    sentences = ["猫が寝ている。", "बिल्ली सो रही है", "القطة نائمة", r"$5 or $\frac", "<b>#000101&"]
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        svg = render_projection(make_projection(sentences), numbered=False)
    assert get_labels(svg) == sentences
    assert not caplog.records


def test_control_characters_in_labels_become_spaces():
    svg = render_projection(make_projection(["a\x00b", "c\nd", "e\x1bf"]), numbered=False)
    assert get_labels(svg) == ["a b", "c d", "e f"]
