"""Training samples of a key frame and reference frames near it."""

import random
from collections.abc import Sequence
from typing import Any

from mmcv.transforms import RandomFlip
from mmcv.transforms.utils import cache_random_params
from mmdet.registry import DATASETS
from mmengine.dataset import pseudo_collate
from mmengine.registry import FUNCTIONS

from ffs_mmdet.engine.data_pipeline import PackedSample, TrainingSet
from ffs_mmdet.utils.errors import InputError


@DATASETS.register_module()
class ClipSet(TrainingSet):
    """Every frame is the key frame of one clip. A clip's frames are flipped together.

    Args:
        references: reference frames per clip.
        frame_range: the maximum distance of a reference frame from the key frame, in frames.
        interval: that distance is a multiple of this.
    """

    def __init__(
        self,
        *,
        references: int = 3,
        frame_range: int = 9,
        interval: int = 1,
        **training_set_options: Any,
    ) -> None:
        if references < 1 or not 1 <= interval <= frame_range:
            raise InputError(
                "ClipSet requires references >= 1 and 1 <= interval <= frame_range, "
                f"got {references=}, {interval=}, {frame_range=}"
            )
        super().__init__(**training_set_options)
        if still_image := next((image for image in self.images if image.video is None), None):
            raise InputError(
                f"{still_image.path}: not a video frame; STUD trains on BDD100K tracking or "
                "YouTube-VIS layouts"
            )
        self.references = references
        self._offsets = [
            sign * distance
            for distance in range(interval, frame_range + 1, interval)
            for sign in (-1, 1)
        ]
        # Two sources may use the same video names, so the directory is part of the key.
        self._frame_indices = {
            (image.path.parent, image.video, image.frame): index
            for index, image in enumerate(self.images)
        }

    def choose_references(self, index: int) -> list[int]:
        """Frames repeat only if there are too few; without any, the key frame is used."""
        key_frame = self.images[index]
        frame_keys = (
            (key_frame.path.parent, key_frame.video, key_frame.frame + offset)
            for offset in self._offsets
        )
        nearby_indices = [
            self._frame_indices[key] for key in frame_keys if key in self._frame_indices
        ] or [index]
        sampled_indices = random.sample(nearby_indices, min(len(nearby_indices), self.references))
        return sampled_indices + random.choices(
            nearby_indices, k=self.references - len(sampled_indices)
        )

    def __getitem__(self, index: int) -> list[PackedSample]:  # type: ignore[override]
        load_frame = super().__getitem__
        flips = [step for step in self.pipeline.transforms if isinstance(step, RandomFlip)]
        with cache_random_params(flips):
            frames = [
                load_frame(frame_index) for frame_index in (index, *self.choose_references(index))
            ]
        for position, frame in enumerate(frames):
            frame["data_samples"].set_metainfo({"is_key_frame": position == 0})
        return frames


@FUNCTIONS.register_module()
def collate_clips(clips: Sequence[list[PackedSample]]) -> dict[str, list[object]]:
    """One batch of all frames, each clip's key frame before its references."""
    return pseudo_collate([frame for clip in clips for frame in clip])
