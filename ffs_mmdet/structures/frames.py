"""One decoded image of a file."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np


class Frame(NamedTuple):
    pixels: np.ndarray  # upright uint8 RGB of shape (height, width, 3)
    number: int | None = None  # from 0; None in a file with one image
    timestamp: Fraction | None = None  # seconds from the start; None unless the frames are timed
    duration: Fraction = Fraction(0)  # seconds
    pixel_aspect_ratio: Fraction = Fraction(1)
