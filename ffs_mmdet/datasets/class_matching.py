"""Another detector's class names, matched to a model's."""

from collections.abc import Iterable, Sequence

from ffs_mmdet.datasets.class_taxonomy import normalize_class_name
from ffs_mmdet.structures.boxes import UNKNOWN_LABEL


def match_class_names(names: Iterable[str], classes: Sequence[str]) -> list[int]:
    """Return each name's index in `classes`, or UNKNOWN_LABEL. An exact spelling comes first."""
    exact = {name: label for label, name in enumerate(classes)}
    normalized = {normalize_class_name(name): label for name, label in exact.items()}
    return [
        exact.get(name, normalized.get(normalize_class_name(name), UNKNOWN_LABEL)) for name in names
    ]
