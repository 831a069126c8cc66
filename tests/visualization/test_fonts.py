import io
import warnings

import numpy as np
import pytest
from matplotlib.figure import Figure

from ffs_mmdet.structures.backend import Detection
from ffs_mmdet.visualization.boxes import show_boxes
from ffs_mmdet.visualization.drawing import draw_detections
from ffs_mmdet.visualization.fonts import escape_missing_glyphs, render_text_mask, set_figure_fonts

# Names of equal length, which placeholder glyphs would make identical.
NAME_PAIRS = [
    ("螺栓", "螺母"),
    ("볼트", "너트"),
    ("ボルト", "ナット"),
    ("كلب", "بيت"),
    ("כלב", "בית"),
    ("कमल", "नमक"),
    ("หมา", "แมว"),
    ("কলম", "আলু"),
    ("кот", "пёс"),
]
BACKGROUND = np.zeros((48, 128, 3), np.uint8)


def draw_caption(name):
    detection = Detection((4, 24, 20, 20), 1, name, 0.9, 0.0, False)
    return np.asarray(draw_detections(BACKGROUND, [detection]))


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize(("first", "second"), NAME_PAIRS)
def test_captions_have_a_glyph_for_every_character(first, second):
    assert escape_missing_glyphs(first + second) == first + second
    assert not np.array_equal(draw_caption(first), draw_caption(second))
    assert not BACKGROUND.any()


@pytest.mark.filterwarnings("error:Glyph")
def test_a_character_without_a_glyph_is_drawn_as_its_code_point():
    assert render_text_mask("a\u0f40", 14).tobytes() == render_text_mask("a<U+0F40>", 14).tobytes()


def test_right_to_left_text_starts_on_the_right():
    # Of these two letters, only the first extends to the top of the line.
    mask = np.asarray(render_text_mask("לם", 40))
    assert np.flatnonzero(mask[3]).min() > mask.shape[1] / 2


def test_arabic_letters_are_joined():
    ink_columns = np.flatnonzero(np.asarray(render_text_mask("ببب", 40)).any(axis=0))
    assert (np.diff(ink_columns) == 1).all()


def test_figures_have_no_missing_glyphs():
    text = " ".join(first for first, _ in NAME_PAIRS)
    figure = Figure((2, 2))
    axis = figure.subplots()
    show_boxes(axis, BACKGROUND, np.array([[4, 4, 20, 20]]), [text + "\u0f40"], np.array([False]))
    with warnings.catch_warnings(action="error"):
        figure.savefig(io.BytesIO())
        axis.set_xlabel(text)
        figure.suptitle(text + "\u0f40")
        set_figure_fonts(figure)
        figure.savefig(io.BytesIO())
