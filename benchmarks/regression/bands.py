"""Expected values with tolerances, and the deviation of measured values from them."""

import json
import math
from collections.abc import Mapping
from typing import Literal, NamedTuple, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.profile import ROOT

EXPECTED_FILE = ROOT / "benchmarks/expected.json"
type Values = float | list[float]


class Band(TypedDict):
    value: Values
    tolerance: float


type Bands = dict[str, Band]  # by quantity
type Section = Literal["updates", "scores", "training"]


class ExpectedValues(TypedDict):
    """The content of `EXPECTED_FILE`. Each section is keyed by the name of a check."""

    data: str  # the fingerprint of the generated data
    updates: dict[str, Bands]
    scores: dict[str, Bands]
    training: dict[str, Bands]


class Deviation(NamedTuple):
    fraction: float  # of the tolerance; the check fails above 1
    quantity: str


def create_band(value: ArrayLike, tolerance: float) -> Band:
    """Round `value`, a scalar or a vector, to six significant digits and `tolerance` to two."""
    rounded = np.vectorize(lambda number: float(f"{number:.6g}"))(value).tolist()
    return {"value": rounded, "tolerance": float(f"{tolerance:.2g}")}


def read_expected() -> ExpectedValues:
    return json.loads(EXPECTED_FILE.read_bytes())


def find_largest_deviation(actual: Mapping[str, Band], expected: Mapping[str, Band]) -> Deviation:
    """Apply the tolerances of `expected`. A NaN, missing or extra quantity deviates infinitely."""
    if unmatched := actual.keys() ^ expected.keys():
        return Deviation(math.inf, min(unmatched))
    deviations = []
    for quantity, band in expected.items():
        difference = np.subtract(actual[quantity]["value"], band["value"])
        error = float(abs(difference).max())
        fraction = math.inf if math.isnan(error) else error / band["tolerance"]
        deviations.append(Deviation(fraction, quantity))
    return max(deviations)
