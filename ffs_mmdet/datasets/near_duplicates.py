"""Near-duplicate images: copies, re-encoded or flipped versions, and neighboring video frames."""

import itertools
from collections.abc import Collection, Hashable, Iterable, Sequence

import numpy as np

from ffs_mmdet.datasets.image_signatures import read_signatures
from ffs_mmdet.structures.datasets import ImageRecord
from ffs_mmdet.structures.image_signatures import ImageSignature, stack_thumbnails


def group_near_duplicates(images: Sequence[ImageRecord]) -> list[int]:
    """Return a group id per image, counting from 0 in the order of first appearance.

    A group is a chain of near-duplicates, joined with the frames of the same `ImageRecord.video`.
    """
    signatures = read_signatures(image.path for image in images)
    video_pairs = _pair_equal_keys(image.video for image in images)
    return _label_components(len(images), np.vstack([_pair_signatures(signatures), video_pairs]))


def exclude_near_duplicates(
    images: Sequence[ImageRecord], references: Collection[ImageSignature]
) -> list[ImageRecord]:
    """Return the images that are no near-duplicate of any reference."""
    signatures = read_signatures(image.path for image in images)
    digests = {reference.digest for reference in references}
    # A reference may be a digest alone. An exact copy among `images` then supplies the rest.
    references = {*references, *(row for row in signatures if row.digest in digests)}
    source_keys = {reference.source_key for reference in references} - {0}
    matched_indices = set(_match_signatures(signatures, references)[:, 0].tolist())
    return [
        image
        for index, (image, signature) in enumerate(zip(images, signatures, strict=True))
        if index not in matched_indices
        and signature.digest not in digests
        and signature.source_key not in source_keys
    ]


def select_distinct_images(images: Sequence[ImageRecord]) -> list[ImageRecord]:
    """Drop each near-duplicate of an earlier selected image that has the same classes.

    Chains are not followed, so a long video keeps a frame whenever its scene has changed.
    """
    pairs = _pair_signatures(read_signatures(image.path for image in images))
    classes = [{annotation.name for annotation in image.annotations} for image in images]
    is_selected = [True] * len(images)
    for earlier, later in np.unique(np.sort(pairs), axis=0).tolist():
        if earlier < later and is_selected[earlier] and classes[earlier] == classes[later]:
            is_selected[later] = False
    return list(itertools.compress(images, is_selected))


def _pair_signatures(signatures: Sequence[ImageSignature]) -> np.ndarray:
    """Return the (P, 2) indices of near-duplicates, which may include an index with itself."""
    return np.vstack(
        [
            _pair_equal_keys(signature.digest for signature in signatures),
            _pair_equal_keys(signature.source_key for signature in signatures),
            _match_signatures(signatures, signatures),
        ]
    )


def _match_signatures(
    queries: Iterable[ImageSignature], references: Iterable[ImageSignature]
) -> np.ndarray:
    from ffs_mmdet.datasets.thumbnail_matching import match_thumbnails

    return match_thumbnails(stack_thumbnails(queries), stack_thumbnails(references))


def _pair_equal_keys(keys: Iterable[Hashable]) -> np.ndarray:
    """Pair each index with the first one that has the same key. An empty key pairs nothing."""
    first_indices: dict[Hashable, int] = {}
    pairs = [(index, first_indices.setdefault(key, index)) for index, key in enumerate(keys) if key]
    return np.array(pairs, np.intp).reshape(-1, 2)


def _label_components(node_count: int, pairs: np.ndarray) -> list[int]:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(pairs), bool), pairs.T), shape=(node_count, node_count))
    return connected_components(graph, directed=False)[1].tolist()
