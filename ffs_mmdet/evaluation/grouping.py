"""Groups of similar boxes, by average-linkage clustering of their descriptors."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

# The highest mean distance at which two groups merge, as a fraction of a typical distance. That
# is about 0.9 between everyday objects and 0.3 between chess pieces, so no fixed value fits both.
MAX_RELATIVE_DISTANCE = 0.65
_ROUNDING_ERROR = 1e-5


def group_descriptors(descriptors: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return a group number per unit-length row: 1 for the largest group, 0 for a row in none.

    Of two groups of equal size, the one with the earlier row comes first.

    Args:
        references: unit-length rows, such as training objects, that bound the typical distance.
    """
    if len(descriptors) < 2:
        return np.zeros(len(descriptors), int)
    distances = np.maximum(1 - descriptors @ descriptors.T, 0)
    # If most rows show one object, their median is too low to be typical.
    reference_distance = 1 - np.median(descriptors @ references.T)
    typical_distance = np.clip(np.median(distances), reference_distance / 2, reference_distance)
    max_distance = MAX_RELATIVE_DISTANCE * typical_distance
    tree = linkage(squareform(distances, checks=False), "average")
    clusters = fcluster(tree, max(max_distance, _ROUNDING_ERROR), "distance")
    _, first_rows, cluster_indices, sizes = np.unique(
        clusters, return_index=True, return_inverse=True, return_counts=True
    )
    ranks = np.lexsort((first_rows, -sizes)).argsort()
    return np.where(sizes > 1, ranks + 1, 0)[cluster_indices]
