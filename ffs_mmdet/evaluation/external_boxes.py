"""Another framework's detections, assigned to the images and classes of an evaluation."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from ffs_mmdet.datasets.class_taxonomy import normalize_class_name
from ffs_mmdet.evaluation.box_files import BoxFile
from ffs_mmdet.evaluation.box_scores import PRECOMPUTED_SCORE_COLUMN
from ffs_mmdet.evaluation.coco_images import CocoImages, locate_coco_images, match_image_ids
from ffs_mmdet.scores import SCORES
from ffs_mmdet.scores.base import apply_in_batches
from ffs_mmdet.structures.boxes import BoxPredictions
from ffs_mmdet.structures.datasets import Dataset, EvaluationSets
from ffs_mmdet.utils.errors import InputError

# The names that results give to the file's `outlier_score`, and to minus its `score`.
GIVEN_SCORE, CONFIDENCE_SCORE = "given", "confidence"
# Above this fraction of inlier images without a box, unmatched names are probably misspelled.
_MAX_FRACTION_WITHOUT_BOXES = 0.05
_logger = logging.getLogger(__name__)


def collect_classes(file: BoxFile, inliers: Dataset) -> tuple[str, ...]:
    """Return the inliers' labeled classes, then any others that the detector names."""
    labeled = {annotation.name for image in inliers.images for annotation in image.annotations}
    inlier_classes = [name for name in inliers.classes if name in labeled]
    normalized_names = set(map(normalize_class_name, inlier_classes))
    detected = (category for category in file.categories if isinstance(category, str))
    others = (name for name in detected if normalize_class_name(name) not in normalized_names)
    return (*inlier_classes, *sorted(others))


def choose_score(file: BoxFile, requested_score: str | None) -> str:
    """Validate `requested_score`, or choose the most informative one that the file allows."""
    columns = file.boxes.columns
    if requested_score is None:
        if PRECOMPUTED_SCORE_COLUMN in columns:
            return GIVEN_SCORE
        return "energy" if "logits" in columns else CONFIDENCE_SCORE
    score_class = SCORES[requested_score]
    if score_class.needs != ("logits",) or score_class.needs_fitting():
        raise InputError(f"{file.path}: the score {requested_score} needs a model, not only boxes")
    if "logits" not in columns:
        raise InputError(f"{file.path}: has no logits, which the score {requested_score} needs")
    return requested_score


def convert_boxes(
    file: BoxFile, datasets: EvaluationSets[Dataset], score: str
) -> Iterator[BoxPredictions]:
    """Yield one record per image, set after set."""
    boxes = BoxPredictions(
        box=file.boxes.box,
        label=_resolve_labels(file, datasets.inliers)[file.boxes.label],
        confidence=file.boxes.confidence,
        columns={PRECOMPUTED_SCORE_COLUMN: _compute_outlier_scores(file.boxes, score)},
    )
    paths = list(dict.fromkeys(image.path for dataset in datasets for image in dataset.images))
    path_index = match_images(file, paths, locate_coco_images(file, paths, datasets))[
        file.boxes.image_index
    ]
    _check_unmatched_names(file, path_index, paths, datasets)
    order = np.argsort(path_index, kind="stable")
    starts = np.searchsorted(path_index[order], np.arange(len(paths) + 1))
    indices = {path: index for index, path in enumerate(paths)}
    for index in (indices[image.path] for dataset in datasets for image in dataset.images):
        yield boxes[order[starts[index] : starts[index + 1]]]


def match_images(file: BoxFile, paths: Sequence[Path], coco_images: CocoImages) -> np.ndarray:
    """Return for each of the file's images its index in `paths`, or -1."""
    if file.has_image_ids:
        return match_image_ids(file, paths, coco_images)
    return match_file_names(file, paths)


def match_file_names(file: BoxFile, paths: Sequence[Path]) -> np.ndarray:
    """Return for each of the file's names the index of its image in `paths`, or -1.

    The image with the longest common suffix is taken, ignoring case. Leading directories may be
    another machine's, as long as the last one is the image's. The extension may differ too.
    """
    by_stem: dict[str, list[tuple[int, tuple[str, ...]]]] = defaultdict(list)
    resolved_directories = {parent: parent.resolve() for parent in {path.parent for path in paths}}
    for index, path in enumerate(paths):
        for spelling in {path.absolute(), resolved_directories[path.parent] / path.name}:
            parts = _split_path(str(spelling))
            if file.is_yolo:  # whose names have no `labels` directory either
                parts = tuple(part for part in parts if part != "images")
            by_stem[PurePosixPath(parts[0]).stem].append((index, parts))
    matches = np.full(len(file.file_names), -1)
    suffix_lengths = np.zeros(len(matches))
    for name_index, name in enumerate(file.file_names):
        parts = _split_path(name)
        candidates = by_stem.get(PurePosixPath(parts[0]).stem) or by_stem.get(parts[0], [])
        lengths = [(_measure_common_suffix(parts, other), index) for index, other in candidates]
        if lengths:
            suffix_lengths[name_index] = longest = max(lengths)[0]
            best = sorted({index for length, index in lengths if length == longest})
            if len(best) > 1 and longest >= len(parts) - 0.5:
                first, second = (paths[index] for index in best[:2])
                raise InputError(
                    f"{file.path}: {name!r} may be {first} or {second}; add its directory"
                )
            matches[name_index] = best[0] if len(best) == 1 else -1
    return _keep_best_name_per_image(file, matches, suffix_lengths)


def _keep_best_name_per_image(
    file: BoxFile, matches: np.ndarray, suffix_lengths: np.ndarray
) -> np.ndarray:
    """Drop partial matches of other sets' images: `train/1.jpg` is not the evaluated `val/1.jpg`.

    A name that is a whole suffix of its image's path is always kept. Of the others, only those
    from the directories with the most specific matches are.
    """
    parts = [_split_path(name) for name in file.file_names]
    is_whole = suffix_lengths >= np.array([len(name_parts) for name_parts in parts]) - 0.5
    best_lengths = np.zeros(matches.max(initial=0) + 2)
    np.maximum.at(best_lengths, matches, np.where(is_whole, np.inf, suffix_lengths))
    is_partial = ~is_whole & (matches >= 0) & (suffix_lengths > 1)
    is_best = is_partial & (suffix_lengths == best_lengths[matches])
    is_unique = np.bincount(matches[is_best], minlength=len(best_lengths))[matches] == 1
    outmatched = is_partial & ~is_best
    other_directories = {parts[index][1:] for index in np.flatnonzero(outmatched)}
    is_other_set = np.array([name_parts[1:] in other_directories for name_parts in parts], bool)
    return np.where(is_whole | (is_best & is_unique & ~is_other_set), matches, -1)


def _split_path(name: str) -> tuple[str, ...]:
    """Return the components from last to first, in lower case."""
    return PurePosixPath(name.replace("\\", "/").casefold()).parts[::-1] or ("",)


def _measure_common_suffix(first: tuple[str, ...], second: tuple[str, ...]) -> float:
    """Count the equal trailing components. A file name with another extension counts half."""
    length = 1.0 if first[0] == second[0] else 0.5
    for first_part, second_part in zip(first[1:], second[1:], strict=False):
        if first_part != second_part:
            break
        length += 1
    return length


def make_no_match_error(file: BoxFile, image_path: Path) -> InputError:
    if file.has_image_ids:
        return InputError(f"{file.path}: no image_id is that of an image such as {image_path}")
    key = "file name" if file.is_yolo else "file_name"
    return InputError(f"{file.path}: no {key} is the end of a path such as {image_path}")


def _check_unmatched_names(
    file: BoxFile, path_index: np.ndarray, paths: Sequence[Path], datasets: EvaluationSets[Dataset]
) -> None:
    unmatched_names = np.unique(file.boxes.image_index[path_index < 0])
    paths_with_boxes = {paths[index] for index in np.unique(path_index[path_index >= 0])}
    example = repr(file.file_names[unmatched_names[0]]) if len(unmatched_names) else ""
    for dataset in datasets:
        without_boxes = [
            image.path for image in dataset.images if image.path not in paths_with_boxes
        ]
        if len(without_boxes) == len(dataset.images):
            raise make_no_match_error(file, without_boxes[0])
    # Outlier images often have no box. Inlier images with objects rarely do.
    labeled = [image.path for image in datasets.inliers.images if image.annotations]
    missing = [path for path in labeled if path not in paths_with_boxes]
    if min(len(missing), len(unmatched_names)) > _MAX_FRACTION_WITHOUT_BOXES * len(labeled):
        raise InputError(
            f"{file.path}: {len(unmatched_names)} file names such as {example} match no image, "
            f"while {len(missing)} inlier images such as {missing[0]} have no box. Correct the "
            "names, or remove the boxes of images outside the evaluated sets"
        )
    if example:
        _logger.warning(
            f"Skipped {(path_index < 0).sum()} boxes of {len(unmatched_names)} images outside the "
            f"evaluated sets, such as {example}."
        )


def _resolve_labels(file: BoxFile, inliers: Dataset) -> np.ndarray:
    """Return the label of each of the file's categories."""
    labels = {normalize_class_name(name): label for label, name in enumerate(inliers.classes)}
    labels |= {name: label for label, name in enumerate(inliers.classes)}
    names_by_id = {number: name for name, number in inliers.category_ids.items()}
    resolved = []
    for category in file.categories:
        name = category if isinstance(category, str) else names_by_id.get(category, "")
        if (label := labels.get(name, labels.get(normalize_class_name(name)))) is None:
            raise InputError(f"{file.path}: the inliers have no objects of category_id {category}")
        resolved.append(label)
    return np.array(resolved, np.int32)


def _compute_outlier_scores(boxes: BoxPredictions, score: str) -> np.ndarray:
    if score == GIVEN_SCORE:
        return boxes.columns[PRECOMPUTED_SCORE_COLUMN]
    if score == CONFIDENCE_SCORE:
        return -boxes.confidence
    compute_score = SCORES[score]()
    return apply_in_batches(
        lambda logits: compute_score({"logits": logits.astype(float)}), boxes.columns["logits"]
    )
