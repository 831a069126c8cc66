"""Pairs of thumbnails that show the same scene, up to a flip, a small motion and the exposure.

A k-d tree of low DCT frequencies gives each thumbnail a fixed number of candidates. A candidate is
verified by its tangent distance (Simard et al., 1993): the difference that remains after a
least-squares fit of a small affine motion, a gain and an offset.

Shapes: N thumbnails of S x S pixels, K candidates per thumbnail, P pairs.
"""

from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree

CANDIDATE_COUNT = 16
# A distance is the RMS difference in units of the RMS gradient per pixel.
MAX_DISTANCE = 0.6
# All images of a fixed camera are close through their background alone. So the limit on a match's
# distance is interpolated from the unaligned distance of the farthest candidate.
BACKGROUND_DISTANCES, DISTANCE_LIMITS = (0.0, 1.0, 1.5), (0.0, 0.15, MAX_DISTANCE)
MIN_BACKGROUND_REFERENCES = 5
# Below MAX_DISTANCE, a residual that is spread like noise always matches. A moved object gives a
# peak instead. Alignment leaves peaks too, if it has reduced the distance to the given fraction.
MAX_PEAK_RATIO, MAX_SHIFTED_PEAK_RATIO, MAX_SHIFTED_DISTANCE_FRACTION = 7.0, 10.0, 0.8
# Any two objects on a plain background align well, so little texture scales the distance up.
MIN_TEXTURED_FRACTION, MAX_TEXTURE_PENALTY = 0.3, 5.0

_FREQUENCY_COUNT = 5  # per axis
_MAX_DESCRIPTOR_DISTANCE = 0.7  # between unit vectors
_SEARCH_TOLERANCE = 3.0  # `eps` of the approximate search
_GRAY_LEVEL_NOISE, _MAX_PIXELS_PER_GRAY_LEVEL = 3.0, 2.0
_BATCH_SIZE = 256
_FLIP_AXES = ((), (2,), (1,), (1, 2))


class _Comparison(NamedTuple):
    """Each array has one value per pair."""

    distance: np.ndarray  # the tangent distance
    unaligned_distance: np.ndarray
    peak_ratio: np.ndarray  # the largest residual over the median one


def match_thumbnails(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return the (P, 2) indices of matching pairs, given two (N, S, S) uint8 arrays.

    Of identical references, only the first is listed. A blank thumbnail matches nothing.
    """
    reference_indices = _find_distinct_rows(references)
    reference_indices = reference_indices[_has_contrast(references)[reference_indices]]
    pairs = [np.zeros((0, 2), np.intp)]
    if len(reference_indices) == 0:
        return pairs[0]
    equalized_references = np.concatenate(
        [_equalize(references[batch]) for batch in _split_into_batches(reference_indices)]
    )
    tree = KDTree(_compute_descriptors(equalized_references))
    for batch in _split_into_batches(np.flatnonzero(_has_contrast(queries))):
        rows, columns = _match_batch(_equalize(queries[batch]), equalized_references, tree)
        pairs.append(np.column_stack([batch[rows], reference_indices[columns]]))
    return np.concatenate(pairs)


def _match_batch(
    queries: np.ndarray, references: np.ndarray, tree: KDTree
) -> tuple[np.ndarray, np.ndarray]:
    """Return the query and reference indices of the matches."""
    flipped_queries = np.stack([np.flip(queries, axes) for axes in _FLIP_AXES], axis=1)
    flips, candidates = _find_candidates(flipped_queries, tree)
    rows, ranks = np.nonzero(candidates < len(references))
    reference_indices = candidates[rows, ranks]
    pairs = _compare_pairs(flipped_queries[rows, flips[rows, ranks]], references[reference_indices])
    # An empty slot stands for a reference that is too far away to be a candidate.
    slot_count = np.clip(len(references), MIN_BACKGROUND_REFERENCES, CANDIDATE_COUNT)
    slot_distances = np.full(candidates.shape, np.inf)
    slot_distances[rows, ranks] = pairs.unaligned_distance
    background_distances = slot_distances[:, :slot_count].max(axis=1)
    limits = np.interp(background_distances, BACKGROUND_DISTANCES, DISTANCE_LIMITS)
    is_shifted = pairs.distance <= MAX_SHIFTED_DISTANCE_FRACTION * pairs.unaligned_distance
    is_noise = pairs.peak_ratio <= np.where(is_shifted, MAX_SHIFTED_PEAK_RATIO, MAX_PEAK_RATIO)
    is_match = pairs.distance <= np.where(is_noise, MAX_DISTANCE, limits[rows])
    return rows[is_match], reference_indices[is_match]


def _find_candidates(flipped_queries: np.ndarray, tree: KDTree) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, K) flip and reference indices, nearest first. `tree.n` marks an empty slot."""
    distances, indices = tree.query(
        _compute_descriptors(flipped_queries),
        k=CANDIDATE_COUNT,
        eps=_SEARCH_TOLERANCE,
        distance_upper_bound=_MAX_DESCRIPTOR_DISTANCE,
    )
    query_count = len(flipped_queries)
    nearest = np.argsort(distances.reshape(query_count, -1), kind="stable")[:, :CANDIDATE_COUNT]
    candidates = np.take_along_axis(indices.reshape(query_count, -1), nearest, axis=1)
    return nearest // CANDIDATE_COUNT, candidates


def _compare_pairs(first: np.ndarray, second: np.ndarray) -> _Comparison:
    pair_count, inner_size = len(first), first.shape[1] - 2
    mean = (first + second) / 2
    # The border is left out, since a shift fills it with other content.
    inner = mean[:, 1:-1, 1:-1]
    x_gradient = (mean[:, 1:-1, 2:] - mean[:, 1:-1, :-2]) / 2
    y_gradient = (mean[:, 2:, 1:-1] - mean[:, :-2, 1:-1]) / 2
    x = np.linspace(-1, 1, inner_size, dtype=np.float32)
    motions = [
        gradient * weight for gradient in (x_gradient, y_gradient) for weight in (1, x, x[:, None])
    ]
    tangents = np.stack([*motions, inner, np.ones_like(inner)], axis=1)
    tangents = tangents.reshape(pair_count, tangents.shape[1], inner_size**2)
    difference = (first - second)[:, 1:-1, 1:-1].reshape(pair_count, inner_size**2, 1)
    gram_matrices = tangents @ tangents.mT + 0.01 * np.eye(tangents.shape[1], dtype=np.float32)
    coefficients = np.linalg.solve(gram_matrices, tangents @ difference)
    residuals = np.sort(np.abs(difference - tangents.mT @ coefficients)[..., 0])
    gradient_energy = (x_gradient**2 + y_gradient**2).reshape(pair_count, inner_size**2) + 1e-6
    mean_energy = gradient_energy.mean(axis=1)
    # The participation ratio is the effective fraction of the pixels that have a gradient.
    textured_fractions = mean_energy**2 / (gradient_energy**2).mean(axis=1)
    penalties = np.clip((MIN_TEXTURED_FRACTION / textured_fractions) ** 2, 1, MAX_TEXTURE_PENALTY)
    distances = penalties * np.sqrt((residuals**2).mean(axis=1) / mean_energy)
    unaligned_distances = np.sqrt((difference**2).mean(axis=(1, 2)) / mean_energy)
    # The floor is the effect of rounding to gray levels, where most residuals are zero.
    typical_residuals = np.maximum(residuals[:, inner_size**2 // 2], 0.01)
    return _Comparison(distances, unaligned_distances, residuals[:, -1] / typical_residuals)


def _equalize(thumbnails: np.ndarray) -> np.ndarray:
    """Replace gray levels by their standardized ranks, so that one bright region cannot dominate.

    The histogram is smoothed and clipped, or noise on a plain background would span many ranks.
    """
    levels = thumbnails.reshape(len(thumbnails), -1)
    bins = levels + 256 * np.arange(len(levels))[:, None]
    histograms = np.bincount(bins.ravel(), minlength=256 * len(levels)).reshape(-1, 256)
    densities = gaussian_filter1d(histograms.astype(np.float32), _GRAY_LEVEL_NOISE)
    densities = np.minimum(densities, _MAX_PIXELS_PER_GRAY_LEVEL)
    ranks = (densities.cumsum(axis=1) - densities / 2).ravel()[bins]
    ranks -= ranks.mean(axis=1, keepdims=True)
    return (ranks / ranks.std(axis=1, keepdims=True)).reshape(thumbnails.shape)


def _compute_descriptors(thumbnails: np.ndarray) -> np.ndarray:
    basis = dct(np.eye(thumbnails.shape[-1], dtype=np.float32), axis=0, norm="ortho")
    basis = basis[:_FREQUENCY_COUNT]
    coefficients = (basis @ thumbnails @ basis.T).reshape(*thumbnails.shape[:-2], -1)[..., 1:]
    return coefficients / (np.linalg.norm(coefficients, axis=-1, keepdims=True) + 1e-6)


def _find_distinct_rows(thumbnails: np.ndarray) -> np.ndarray:
    """Return the index of each distinct thumbnail's first occurrence, sorted by content."""
    pixel_count = thumbnails.shape[1] * thumbnails.shape[2]
    rows = thumbnails.reshape(-1, pixel_count).view(f"V{pixel_count}")
    return np.unique(rows, return_index=True)[1]


def _has_contrast(thumbnails: np.ndarray) -> np.ndarray:
    return np.ptp(thumbnails, axis=(1, 2)) > _GRAY_LEVEL_NOISE


def _split_into_batches(indices: np.ndarray) -> list[np.ndarray]:
    return [indices[start : start + _BATCH_SIZE] for start in range(0, len(indices), _BATCH_SIZE)]
