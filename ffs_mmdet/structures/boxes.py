"""Records of boxes. Each field is an array with one row per box, N rows in all."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, cast

import numpy as np

type Columns = Mapping[str, np.ndarray]
type RowIndex = np.ndarray | slice

UNKNOWN_LABEL = -1
# Per image, in order of objectness. Those that a detection suppresses are dropped later.
MAX_PROPOSALS = 30
# The optional arrays that decide which proposals are reported, and how unknown boxes are ranked.
PROPOSAL_COLUMNS = ("rpn_score", "quality")
# The default of a field whose length depends on the other fields.
_ZEROS = np.zeros(0)


@dataclass(frozen=True, kw_only=True, eq=False)
class Boxes:
    box: np.ndarray  # (N, 4): left, top, right and bottom, in pixels of the original image
    label: np.ndarray  # (N,): an index into the model's classes, or UNKNOWN_LABEL
    image_index: np.ndarray = field(default_factory=lambda: _ZEROS)  # (N,), ascending

    def __post_init__(self) -> None:
        if self.image_index is _ZEROS:
            object.__setattr__(self, "image_index", np.zeros(len(self), np.int32))

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, rows: RowIndex) -> Self:
        """Select rows by a mask, an index array or a slice."""
        selected = {name: _select(value, rows) for name, value in vars(self).items()}
        return type(self)(**selected)  # type: ignore[arg-type]

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join at least one record. `image_index` is kept as it is."""
        joined = {
            name: _concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])
        }
        return type(parts[0])(**joined)  # type: ignore[arg-type]

    @classmethod
    def stack_images(cls, images: Sequence[Self]) -> Self:
        """Join one record per image, and number the images from 0."""
        indices = np.arange(len(images), dtype=np.int32).repeat([len(boxes) for boxes in images])
        return replace(cls.concatenate(images), image_index=indices)

    def group_by_image(self, image_indices: Iterable[int] | None = None) -> Iterator[Self]:
        """Yield the rows of each of `image_indices`; by default, of each image that has a row."""
        indices = np.unique(self.image_index) if image_indices is None else list(image_indices)
        starts = np.searchsorted(self.image_index, indices, "left")
        ends = np.searchsorted(self.image_index, indices, "right")
        return (self[start:end] for start, end in zip(starts, ends, strict=True))


@dataclass(frozen=True, kw_only=True, eq=False)
class GroundTruth(Boxes):
    name: np.ndarray  # (N,): the class name, also of an unknown object
    crowd: np.ndarray  # (N,), bool: a region that is neither a true nor a false positive


@dataclass(frozen=True, kw_only=True, eq=False)
class BoxPredictions(Boxes):
    """A detector's output. Within an image, detections come first and then proposals.

    `columns` holds the optional arrays by name, such as `logits`, `features` and `rpn_score`.
    """

    confidence: np.ndarray  # (N,), from 0 to 1
    proposal: np.ndarray = field(default_factory=lambda: _ZEROS)  # (N,), bool
    columns: Columns = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.proposal is _ZEROS:
            object.__setattr__(self, "proposal", np.zeros(len(self), bool))

    def to_columns(self) -> dict[str, np.ndarray]:
        """The fields and optional arrays, under the names that scores and files use."""
        return {"box": self.box, "label": self.label, "confidence": self.confidence, **self.columns}

    @staticmethod
    def from_columns(columns: Columns, **index_fields: np.ndarray) -> BoxPredictions:
        """The inverse of `to_columns`. `index_fields` may give `image_index` and `proposal`."""
        optional = dict(columns)
        required = {name: optional.pop(name) for name in ("box", "label", "confidence")}
        return BoxPredictions(**required, **index_fields, columns=optional)

    def add_columns(self, columns: Columns) -> Self:
        return replace(self, columns={**self.columns, **columns})

    def keep_columns(self, *names: str) -> Self:
        """Drop every optional array but those of `names`."""
        kept = {name: values for name, values in self.columns.items() if name in names}
        return replace(self, columns=kept)

    def drop_columns(self, *names: str) -> Self:
        return self.keep_columns(*(name for name in self.columns if name not in names))


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoredBoxes(BoxPredictions):
    outlier_score: np.ndarray  # (N,): higher is more outlying; NaN where it was not computed
    objectness: np.ndarray  # (N,): the highest foreground probability of the box's RoI


@dataclass(frozen=True, kw_only=True, eq=False)
class FlaggedBoxes(ScoredBoxes):
    unknown: np.ndarray  # (N,), bool

    @property
    def reported_confidence(self) -> np.ndarray:
        """For an unknown box, a class-agnostic `quality` replaces the confidence of its class."""
        return np.where(self.unknown, self.columns.get("quality", self.confidence), self.confidence)


def _select(value: np.ndarray | Columns, rows: RowIndex) -> np.ndarray | Columns:
    if isinstance(value, np.ndarray):
        return value[rows]
    return {name: values[rows] for name, values in value.items()}


def _concatenate(parts: Sequence[np.ndarray] | Sequence[Columns]) -> np.ndarray | Columns:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(cast(Sequence[np.ndarray], parts))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
