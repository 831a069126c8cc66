"""The one rule that maps samples of more than 8 bits to 8 bits; see docs/datasets.md."""

import numpy as np

_MAX_LEVEL = 255
# The white levels of float images, of 8-bit data in a wider type, and of 16-bit images.
_FLOAT_WHITE, _8_BIT_WHITE, _16_BIT_WHITE = 1, 255, 65_535
_MIN_STANDARD_RANGE_FRACTION = 0.5
_CLIPPED_PERCENT = 0.1
# With fewer distinct values, as in a mask, the extremes are content rather than fill values.
_MIN_DISTINCT_VALUE_COUNT = 16


def convert_to_8_bits(samples: np.ndarray) -> np.ndarray:
    """Scale an image that uses a standard range by that range; stretch any other linearly.

    All channels share one mapping. NaN becomes black.
    """
    finite_samples = samples[np.isfinite(samples)]
    values = np.unique(finite_samples)
    if values.size == 0:
        return np.zeros(samples.shape, np.uint8)
    low, high = _compute_value_range(finite_samples, values)
    white = _FLOAT_WHITE if high <= _FLOAT_WHITE else _8_BIT_WHITE
    white = white if high <= white else _16_BIT_WHITE
    is_in_standard_range = low >= 0 and high <= white
    spans_standard_range = high - low >= _MIN_STANDARD_RANGE_FRACTION * white
    if is_in_standard_range and (spans_standard_range or _is_rescaled_8_bit(values, white)):
        if samples.dtype == np.uint16 and white == _16_BIT_WHITE:
            return (samples >> 8).astype(np.uint8)
        low, high = 0, white
    if low == high:
        return np.zeros(samples.shape, np.uint8)
    # A cast to float32 before the subtraction would merge neighboring 32-bit integers.
    levels = samples.astype(np.result_type(samples.dtype, np.float32))
    np.clip(levels, low, high, out=levels)
    levels -= low
    levels *= _MAX_LEVEL / (high - low)
    return np.nan_to_num(levels, copy=False).round().astype(np.uint8)


def _compute_value_range(samples: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """Return a range that ignores hot pixels, and fill values such as 0 or -9999 at either end."""
    if values.size >= _MIN_DISTINCT_VALUE_COUNT:
        inner_samples = samples[(samples > values[0]) & (samples < values[-1])]
        percents = [_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT]
        low, high = np.percentile(inner_samples, percents, method="nearest").tolist()
        return (low, high) if low < high else (values[1].item(), values[-2].item())
    return values[0].item(), values[-1].item()


def _is_rescaled_8_bit(values: np.ndarray, white: int) -> bool:
    """Whether the values are 8-bit levels that were multiplied by 257 or divided by 255."""
    if white == _8_BIT_WHITE or values.size > _MAX_LEVEL + 1:
        return False
    levels = values.astype(float) * (_MAX_LEVEL / white)
    return bool(np.allclose(levels, levels.round(), rtol=1e-6, atol=0))
