"""Bootstrap intervals. Images are resampled, since the boxes of one image are not independent."""

import numpy as np
from scipy.special import betaincinv

RESAMPLE_COUNT = 500


def draw_image_weights(image_count: int, seed: int) -> np.ndarray:
    """Return how often each resample contains each image: (image_count, RESAMPLE_COUNT)."""
    rng = np.random.default_rng(seed)
    weights = np.empty((RESAMPLE_COUNT, image_count), np.float32)
    for resample in weights:
        drawn_indices = rng.integers(image_count, size=image_count)
        resample[:] = np.bincount(drawn_indices, minlength=image_count)
    return np.ascontiguousarray(weights.T)


def prepend_original_sample(weights: np.ndarray) -> np.ndarray:
    """Add a first column of ones, so that a metric's first value is the measured one."""
    return np.hstack([np.ones_like(weights[:, :1]), weights])


def compute_interval(samples: np.ndarray) -> list[float]:
    """Return the central 95% of the finite `samples`."""
    return np.quantile(samples[np.isfinite(samples)], [0.025, 0.975]).tolist()


def compute_rate_interval(samples: np.ndarray, percent: float, count: int) -> list[float]:
    """The interval of a rate of `count` events, in percent; at least Clopper-Pearson's.

    The bootstrap alone is too narrow near 0 and 100: no resample of 0 in 46 contains an event.
    """
    low, high = compute_interval(samples)
    event_count = round(percent / 100 * count, 9)
    other_count = count - event_count
    exact_low = betaincinv(event_count, other_count + 1, 0.025) if event_count > 0 else 0
    exact_high = betaincinv(event_count + 1, other_count, 0.975) if other_count > 0 else 1
    return [min(low, 100 * float(exact_low)), max(high, 100 * float(exact_high))]
