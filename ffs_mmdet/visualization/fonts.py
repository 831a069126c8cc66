"""Text in any script, from fonts that are installed with this package.

Matplotlib shapes the text, orders right-to-left runs, and falls back to the next font per glyph.
Pillow has no fallback, and shapes only where the system has FriBiDi.
"""

import unicodedata
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

_FONT_PACKAGES = ("manimgx_fonts", "noto_cjk_sans_jp_regular")
_DEFAULT_FONT_FILE = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
# At this resolution, a point is a pixel.
_POINTS_PER_INCH = 72


@cache
def _find_font_files() -> tuple[Path, ...]:
    """Return the fonts in fallback order. Noto precedes DejaVu's incomplete Arabic and Lao."""
    paths = [
        path
        for package in _FONT_PACKAGES
        for path in sorted(Path(str(files(package))).glob("*.[ot]tf"))
        if "Italic" not in path.name
    ]
    latin_font = next(path for path in paths if path.name.startswith("NotoSans["))
    return (latin_font, *(path for path in paths if path != latin_font), _DEFAULT_FONT_FILE)


@cache
def _has_glyph(character: str) -> bool:
    if character.isascii():
        return character.isprintable()
    fonts = map(font_manager.get_font, _find_font_files())
    return any(font.get_char_index(ord(character)) for font in fonts)


def escape_missing_glyphs(text: str) -> str:
    """Replace each character that no font has by its code point, as in `<U+0F40>`."""
    return "".join(
        character if character == "\n" or _has_glyph(character) else f"<U+{ord(character):04X}>"
        for character in unicodedata.normalize("NFC", text)
    )


@cache
def _register_font_families() -> tuple[str, ...]:
    """Make the fonts known to Matplotlib, and return their families in fallback order."""
    for path in _find_font_files():
        font_manager.fontManager.addfont(path)
    return tuple(font_manager.get_font(path).family_name for path in _find_font_files())


def set_text_font(text: Text) -> None:
    """Give non-ASCII text the fallback fonts."""
    if not text.get_text().isascii():
        text.set_text(escape_missing_glyphs(text.get_text()))
        text.set_fontfamily(_register_font_families())


def set_figure_fonts(figure: Figure) -> None:
    """Apply `set_text_font` to all titles, labels and legends. Call it just before saving."""
    for text in figure.findobj(Text):
        set_text_font(text)


@lru_cache(maxsize=1024)
def render_text_mask(text: str, font_size: int) -> Image.Image:
    """Return the coverage of one line of text as a grayscale image. `font_size` is in pixels."""
    text = escape_missing_glyphs(" ".join(text.split()))
    font = font_manager.get_font(_DEFAULT_FONT_FILE if text.isascii() else _find_font_files())
    font.clear()
    font.set_size(font_size, _POINTS_PER_INCH)
    font.set_text(text)
    font.draw_glyphs_to_bitmap()
    return Image.fromarray(np.array(font.get_image()))
