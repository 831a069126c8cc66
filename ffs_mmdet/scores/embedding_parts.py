"""The layout of the `embeddings` column: what the crop encoder writes and the verifier reads."""

from typing import NamedTuple

import numpy as np

from ffs_mmdet.scores.base import normalize_rows


class EmbeddingParts[Rows](NamedTuple):
    """One (N, D) array per field. The block numbers are those of DINOv2-small, which has 12.

    The center of a crop is the middle half of its width and height.
    """

    class_token: Rows  # of block 12
    center: Rows  # the mean patch token of the center, in block 12
    middle_block_center: Rows  # the same in block 6
    late_block_center: Rows  # the same in block 9
    late_block_top: Rows  # the mean of the upper half of the center columns, in block 9
    late_block_bottom: Rows  # the mean of their lower half


def split_embeddings(embeddings: np.ndarray) -> EmbeddingParts[np.ndarray]:
    """Split (N, 6 * D) embeddings into their parts, each with unit-length rows."""
    parts = np.split(embeddings, len(EmbeddingParts._fields), axis=1)
    return EmbeddingParts(*map(normalize_rows, parts))
