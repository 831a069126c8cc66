"""Training batches that depend on the seed and the iteration alone."""

import itertools
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dataset import Compose
from mmengine.runner import Runner
from torch.utils.data import DataLoader, Dataset

from ffs_mmdet.utils.seeds import derive_seed


class _SeededDataset(Dataset):
    """Augments each sample under the seed that comes with its index."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.metainfo = getattr(dataset, "metainfo", {})

    def __len__(self) -> int:
        return len(self.dataset)

    def __getattr__(self, name: str) -> Any:
        """Hooks such as `YOLOXModeSwitchHook` call the wrapped dataset's methods."""
        if name == "dataset" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.dataset, name)

    @property
    def pipeline(self) -> Compose:
        return self.dataset.pipeline

    @pipeline.setter
    def pipeline(self, pipeline: Compose) -> None:
        """`PipelineSwitchHook` assigns this."""
        self.dataset.pipeline = pipeline

    def list_image_files(self, shard_index: int, shard_count: int) -> set[Path]:
        """The image files of every `shard_count`-th sample, starting at `shard_index`."""
        source = self.dataset
        # Wrappers such as RepeatDataset repeat the same files.
        while hasattr(source, "dataset"):
            source = source.dataset
        sample_count = len(source) if hasattr(source, "get_data_info") else 0
        indices = range(shard_index, sample_count, shard_count)
        files = {Path(source.get_data_info(index).get("img_path", "")) for index in indices}
        return set(filter(Path.is_file, files))

    def __getitem__(self, key: tuple[int, int]) -> object:
        index, seed = key
        np.random.seed(seed)
        random.seed(seed)
        return self.dataset[index]


class _SeededBatchSampler:
    """Pairs indices with seeds, from the runner's iteration on. Skipped batches are not loaded."""

    def __init__(self, batch_sampler: Any, runner: Runner, by_epoch: bool) -> None:
        self.batches = batch_sampler
        self.sampler = self.batches.sampler
        self.runner = runner
        self.by_epoch = by_epoch

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[list[tuple[int, int]]]:
        start, seed, rank = self.runner.iter, self.runner.seed, self.runner.rank
        batches = (
            self.batches if self.by_epoch else itertools.islice(self._repeat_batches(), start, None)
        )
        for iteration, batch in enumerate(batches, start):
            yield [
                (index, derive_seed(seed, "data", rank, iteration, position))
                for position, index in enumerate(batch)
            ]

    def _repeat_batches(self) -> Iterator[list[int]]:
        for epoch in itertools.count():
            if hasattr(self.sampler, "set_epoch"):
                self.sampler.set_epoch(epoch)
            yield from self.batches


def build_seeded_loader(loader: DataLoader, runner: Runner, *, by_epoch: bool) -> DataLoader:
    return DataLoader(
        _SeededDataset(loader.dataset),
        batch_sampler=_SeededBatchSampler(loader.batch_sampler, runner, by_epoch),
        collate_fn=loader.collate_fn,
        num_workers=loader.num_workers,
        persistent_workers=loader.persistent_workers,
        pin_memory=loader.pin_memory,
    )
