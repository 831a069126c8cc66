"""Records of images and their annotations: what every dataset reader returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np

type ImageSize = tuple[int, int]  # width and height


class Annotation(NamedTuple):
    name: str
    box: tuple[float, float, float, float]  # left, top, right and bottom, in pixels
    crowd: bool = False


@dataclass(frozen=True, slots=True)
class ImageRecord:
    path: Path
    annotations: tuple[Annotation, ...] = ()
    size: ImageSize | None = None  # if the labels state it
    video: str | None = None
    frame: int = 0
    image_labels: tuple[str, ...] = ()  # classes that are in the image but have no box
    image_id: int | str | None = field(default=None, compare=False)  # in a COCO annotation file

    @property
    def boxes(self) -> np.ndarray:
        corners = [annotation.box for annotation in self.annotations]
        return np.array(corners, np.float32).reshape(-1, 4)


class FlawAction(StrEnum):
    """What a reader did about a flaw."""

    IMAGE_SKIPPED = "image skipped"
    NO_BOXES_ASSUMED = "image read without boxes"
    BOX_SKIPPED = "box skipped"
    BOX_CHANGED = "box changed"  # the intended box is uncertain
    REPAIRED = "repaired"  # the intended labels are certain
    NOT_USED = "not used"  # the file is not part of the dataset
    UNRESOLVED = "must be fixed"  # decoding the image or training on it fails


class Flaw(NamedTuple):
    file: Path
    row: int | None  # from 1: the line of a text file, or the object of an XML or JSON list
    cause: str
    action: FlawAction


class Role(Enum):
    """How a dataset's boxes count in an evaluation."""

    INLIERS = auto()
    OUTLIERS = auto()  # every box is an outlier
    HELD_OUT = auto()  # only boxes on objects of unknown classes are outliers
    MIXED = auto()  # known and unknown objects are evaluated by their labels


@dataclass(frozen=True)
class Dataset:
    name: str  # identifies the set in results
    origin: Path  # the file or directory to name in messages
    classes: tuple[str, ...]
    images: Sequence[ImageRecord]
    split: str = ""  # the publisher's name of the split
    layout: str = ""  # the expected directory layout, for messages
    category_ids: Mapping[str, int] = field(default_factory=dict)  # if the format numbers classes
    label_caveat: str = ""  # set if objects of the labeled classes can be unlabeled
    role: Role = Role.INLIERS
    selection: str = ""  # how the images were selected from the split, for results
    flaws: Sequence[Flaw] = ()  # what was skipped or repaired in reading


@dataclass(frozen=True)
class EvaluationSets[T]:
    """One item, such as a `Dataset` or a detections file, for each set of an evaluation."""

    inliers: T
    outliers: Sequence[T] = ()
    mixed: Sequence[T] = ()

    def __iter__(self) -> Iterator[T]:
        return iter((self.inliers, *self.outliers, *self.mixed))

    def map[Result](self, function: Callable[[T], Result]) -> EvaluationSets[Result]:
        """Apply `function` to each item, in the order of iteration."""
        return EvaluationSets(
            function(self.inliers),
            tuple(map(function, self.outliers)),
            tuple(map(function, self.mixed)),
        )
