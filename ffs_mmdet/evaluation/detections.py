"""The detections file: one model's boxes on one dataset. See docs/formats.md.

It is an Arrow IPC file with one row per image. A row holds the image's ground truth and boxes as
lists, so the file is written and read in batches of images.
"""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from ffs_mmdet.structures.boxes import UNKNOWN_LABEL, Boxes, BoxPredictions, GroundTruth
from ffs_mmdet.structures.datasets import Dataset, ImageRecord, Role
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import write_atomically

VERSION = 2
_METADATA_KEY = b"ffs_mmdet.detections"
_IMAGE_BATCH_SIZE = 256
# The stored `split` names these two roles, which change how a file is evaluated.
_STORED_ROLES = {Role.MIXED: "mixed", Role.HELD_OUT: "held-out objects"}


@dataclass(frozen=True)
class Metadata:
    classes: Sequence[str]
    model: str
    data: str
    split: str = ""  # how the images were selected
    # "softmax" logits end with a background column; "sigmoid" logits have one column per class.
    logits: Literal["softmax", "sigmoid"] = "softmax"
    score: str = "energy"  # the default score of metrics

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, *, classes: Sequence[str], model: str, score: str
    ) -> Metadata:
        split = _STORED_ROLES.get(dataset.role) or dataset.selection or dataset.split
        return cls(classes, model, dataset.name, split, score=score)

    @property
    def is_mixed(self) -> bool:
        return self.split == _STORED_ROLES[Role.MIXED]

    @property
    def is_held_out(self) -> bool:
        return self.split == _STORED_ROLES[Role.HELD_OUT]


class Detections:
    """An open detections file. Each read streams through it and keeps only what is requested."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        try:
            self._reader = pa.ipc.open_file(pa.OSFile(str(path)))
            metadata = json.loads((self._reader.schema.metadata or {})[_METADATA_KEY])
            if (version := metadata.pop("version")) > VERSION:
                raise InputError(f"{path}: format {version} needs a newer ffs_mmdet")
            self.metadata = Metadata(**metadata)
        except (pa.ArrowInvalid, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}: damaged, or not a detections file") from error
        self.file_names: list[str] = [
            name for batch, _ in self._iterate_batches() for name in batch["file_name"].to_pylist()
        ]

    def __len__(self) -> int:
        """The number of images."""
        return len(self.file_names)

    def read_ground_truth(self) -> GroundTruth:
        parts = []
        for batch, image_indices in self._iterate_batches():
            columns, image_index = _flatten_lists(batch["objects"], image_indices)
            parts.append(GroundTruth(**columns, image_index=image_index))
        return GroundTruth.concatenate(parts)

    def read_boxes(self, *, proposals: bool = False) -> BoxPredictions:
        """Read all columns. With `proposals`, those follow each image's detections."""
        return self.transform_boxes(lambda boxes: boxes, proposals=proposals)

    def transform_boxes[Result: Boxes](
        self, transform: Callable[[BoxPredictions], Result], *, proposals: bool = False
    ) -> Result:
        """Apply `transform` to each batch of images, so that wide columns never fill the memory."""
        parts = [
            transform(_read_batch(batch, image_indices, proposals))
            for batch, image_indices in self._iterate_batches()
        ]
        return type(parts[0]).concatenate(parts)

    def _iterate_batches(self) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """Yield each batch with the indices of its images."""
        start = 0
        for batch in map(self._reader.get_batch, range(self._reader.num_record_batches)):
            yield batch, np.arange(start, start + len(batch), dtype=np.int32)
            start += len(batch)


def write_detections(
    path: Path,
    metadata: Metadata,
    predictions: Iterable[tuple[ImageRecord, BoxPredictions]],
    *,
    compression: str | None = "lz4",
) -> Detections:
    """Write each image with its boxes, and open the file."""
    labels = {name: label for label, name in enumerate(metadata.classes)}
    batches = (
        _build_batch(images, labels)
        for images in itertools.batched(predictions, _IMAGE_BATCH_SIZE, strict=False)
    )
    first_batch = next(batches, None)
    if first_batch is None:
        raise InputError(f"{path}: a detections file needs at least one image")
    types = {field.name: field.type for field in first_batch.schema.field("boxes").type.value_type}
    if "logits" in types and types["logits"].list_size == len(labels):
        metadata = replace(metadata, logits="sigmoid")
    metadata_json = json.dumps({"version": VERSION, **asdict(metadata)})
    schema = first_batch.schema.with_metadata({_METADATA_KEY: metadata_json})
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with (
        write_atomically(path) as temporary_path,
        pa.ipc.new_file(temporary_path, schema, options=options) as writer,
    ):
        for batch in itertools.chain([first_batch], batches):
            writer.write_batch(batch)
    return Detections(path)


def build_ground_truth(images: Sequence[ImageRecord], labels: Mapping[str, int]) -> GroundTruth:
    """Collect the images' annotations. A class outside `labels` gets UNKNOWN_LABEL."""
    annotations = [annotation for image in images for annotation in image.annotations]
    names = [annotation.name for annotation in annotations]
    counts = [len(image.annotations) for image in images]
    return GroundTruth(
        box=np.concatenate([image.boxes for image in images]),
        label=np.array([labels.get(name, UNKNOWN_LABEL) for name in names], np.int32),
        name=np.array(names, object),
        crowd=np.array([annotation.crowd for annotation in annotations], bool),
        image_index=np.arange(len(images), dtype=np.int32).repeat(counts),
    )


def _read_batch(
    batch: pa.RecordBatch, image_indices: np.ndarray, proposals: bool
) -> BoxPredictions:
    def read_field(name: str) -> BoxPredictions:
        columns, image_index = _flatten_lists(batch[name], image_indices)
        proposal = np.full(len(image_index), name == "proposals")
        return BoxPredictions.from_columns(columns, image_index=image_index, proposal=proposal)

    # Version 1 has no proposals.
    if not proposals or "proposals" not in batch.schema.names:
        return read_field("boxes")
    boxes = BoxPredictions.concatenate([read_field("boxes"), read_field("proposals")])
    return boxes[np.argsort(boxes.image_index, kind="stable")]


def _flatten_lists(
    lists: pa.ListArray, image_indices: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """From one list of structs per image to columns, and the image index of each row."""
    rows = lists.flatten()
    columns = {field.name: _to_numpy(rows.field(field.name)) for field in rows.type}
    return columns, image_indices.repeat(np.diff(lists.offsets.to_numpy()))


def _build_batch(
    predictions: Sequence[tuple[ImageRecord, BoxPredictions]], labels: Mapping[str, int]
) -> pa.RecordBatch:
    images = [image for image, _ in predictions]
    boxes = BoxPredictions.stack_images([image_boxes for _, image_boxes in predictions])
    objects = build_ground_truth(images, labels)
    object_columns = {name: getattr(objects, name) for name in ("box", "label", "name", "crowd")}
    fields = {
        # Two parts tell video frames apart without exposing the user's directories.
        "file_name": [Path(*image.path.parts[-2:]).as_posix() for image in images],
        "objects": _nest_by_image(object_columns, objects.image_index, len(images)),
    }
    for name, rows in (("boxes", boxes[~boxes.proposal]), ("proposals", boxes[boxes.proposal])):
        fields[name] = _nest_by_image(rows.to_columns(), rows.image_index, len(images))
    return pa.record_batch(fields)


def _nest_by_image(
    columns: Mapping[str, np.ndarray], image_index: np.ndarray, image_count: int
) -> pa.ListArray:
    rows = pa.StructArray.from_arrays(list(map(_to_arrow, columns.values())), list(columns))
    offsets = np.searchsorted(image_index, np.arange(image_count + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, rows)


def _to_arrow(values: np.ndarray) -> pa.Array:
    if values.dtype == object:
        return pa.array(values, pa.string())
    stored_dtype = {"f": np.float32, "i": np.int32}.get(values.dtype.kind, values.dtype)
    flat = pa.array(values.astype(stored_dtype, copy=False).ravel())
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


def _to_numpy(values: pa.Array) -> np.ndarray:
    if pa.types.is_fixed_size_list(values.type):
        return values.flatten().to_numpy().reshape(len(values), values.type.list_size)
    return values.to_numpy(zero_copy_only=False)
