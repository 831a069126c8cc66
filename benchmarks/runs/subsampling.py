"""Evenly spaced samples of a dataset, for rehearsals."""

from collections.abc import Sequence
from typing import Any

from mmdet.registry import DATASETS
from torch.utils.data import Dataset


def sample_evenly[T](items: Sequence[T], count: int | None) -> Sequence[T]:
    """Return at most `count` evenly spaced items; all of them if `count` is None."""
    if count is None or count >= len(items):
        return items
    return [items[index * len(items) // count] for index in range(count)]


@DATASETS.register_module()
class DatasetSlice(Dataset):
    """Wraps a training set, which is read in full, and serves `image_count` of its samples."""

    def __init__(self, *, dataset: dict[str, Any], image_count: int) -> None:
        # Not named `dataset`, or the runner would unwrap it and hash every image.
        self._source = DATASETS.build(dataset)
        self._indices = sample_evenly(range(len(self._source)), image_count)
        self.metainfo = self._source.metainfo

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: int) -> Any:
        return self._source[self._indices[index]]

    def get_data_info(self, index: int) -> dict[str, Any]:
        return self._source.get_data_info(self._indices[index])
