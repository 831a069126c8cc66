"""From the output of `predict` to a page of its unknown objects, and to COCO pre-labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ffs_mmdet.api.review_inputs import (
    ReviewInputs,
    read_review_inputs,
    read_unknown_frames,
    select_unknown_rows,
)
from ffs_mmdet.datasets.sources import resolve_cli_path
from ffs_mmdet.evaluation.grouping import group_descriptors
from ffs_mmdet.inference.predictor import Predictor
from ffs_mmdet.inference.training_neighbors import SCORE_NAME, TrainingIndex
from ffs_mmdet.scores.base import normalize_rows
from ffs_mmdet.storage import prelabels
from ffs_mmdet.storage.prediction_output import create_staging_directory, replace_outputs
from ffs_mmdet.storage.review_output import (
    PAGE_FILE,
    PRELABELS_DIRECTORY,
    find_replaceable_review_outputs,
    write_review_manifest,
)
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.outputs import mark_outputs
from ffs_mmdet.visualization.drawing_files import DrawingPaths
from ffs_mmdet.visualization.review_page import (
    Neighbor,
    ReviewGroup,
    ReviewItem,
    ReviewPage,
    encode_thumbnail,
    write_review_page,
)

# The number of boxes on the page. Clustering needs memory in proportion to its square.
DEFAULT_LIMIT, MAX_LIMIT = 1000, 5000


@dataclass(frozen=True)
class ReviewSummary:
    page: Path
    prelabels: Path  # a COCO dataset
    unknown: int  # the number of unknown boxes in the predictions
    shown: int  # the number of those on the page
    groups: int
    notes: list[str]  # what the page lacks, and why
    failures: list[str]  # one message per input that is unreadable or has changed


@dataclass
class _Crops:
    """The dictionaries have one entry per shown box, by row index."""

    embeddings: dict[int, np.ndarray] = field(default_factory=dict)
    thumbnails: dict[int, str] = field(default_factory=dict)
    images: list[prelabels.PrelabeledImage] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


@dataclass
class _Similarities:
    """The first two dictionaries have one entry per shown box, by row index."""

    groups: dict[int, int] = field(default_factory=dict)
    neighbors: dict[int, list[Neighbor]] = field(default_factory=dict)
    training_thumbnails: dict[int, str] = field(default_factory=dict)  # by bank row
    notes: list[str] = field(default_factory=list)
    # These can name local paths, so they stay out of the page, which users share.
    causes: list[str] = field(default_factory=list)


def review(
    output_directory: Path | str,
    *,
    model: Path | str | None = None,
    images: Path | str | None = None,
    fit_on: Path | str | None = None,
    limit: int = DEFAULT_LIMIT,
    device: str | None = None,
    batch_size: int | None = None,
) -> ReviewSummary:
    """Write `review.html` and the COCO dataset `prelabels` into the output directory of `predict`.

    Both replace those of an earlier review, unless they were edited. An unreadable input does not
    stop the others; it is listed in `failures`.

    Args:
        model: by default the one that `predict` recorded.
        images: the directory that each `file_name` is relative to; by default the recorded one.
        fit_on: the model's training data, if it has moved or the model does not name it.
        limit: the highest number of boxes to group and show.
        device, batch_size: as for `Detector`.
    """
    if not 1 <= limit <= MAX_LIMIT:
        raise InputError(f"limit must be between 1 and {MAX_LIMIT}, got {limit}")
    directory = Path(output_directory)
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory; name the --out of `ffs predict`")
    with create_staging_directory(directory) as staging_directory:
        inputs = read_review_inputs(directory, model, images)
        find_replaceable_review_outputs(directory)
        source = resolve_cli_path(fit_on) if fit_on else None
        predictor = Predictor(
            inputs.model, [SCORE_NAME], fit_on=source, device=device, batch_size=batch_size
        )
        dataset_directory = staging_directory / PRELABELS_DIRECTORY
        selected = select_unknown_rows(inputs.rows, limit)
        crops = _extract_crops(inputs, selected, predictor, dataset_directory)
        embeddings = {
            index: crops.embeddings[index] for index in selected if index in crops.embeddings
        }
        if selected and not embeddings:
            raise InputError(f"{crops.failures[0]}. No input is readable, so nothing is written")
        similarities = _compare_crops(embeddings, predictor) if embeddings else _Similarities()
        group_count = max(similarities.groups.values(), default=0)
        group_names = prelabels.name_groups(group_count, inputs.model.classes)
        prelabels.write_annotations(
            dataset_directory,
            crops.images,
            inputs.rows,
            category_ids=dict(zip(inputs.model.classes, inputs.model.category_ids, strict=True)),
            group_names=group_names,
            groups=similarities.groups,
            model_name=inputs.model.name,
        )
        mark_outputs(dataset_directory)
        page = _build_page(inputs, crops, similarities, group_names, limit)
        write_review_page(page, staging_directory / PAGE_FILE)
        write_review_manifest(staging_directory)
        replace_outputs(staging_directory, directory, find_replaceable_review_outputs(directory))
    return ReviewSummary(
        page=directory / PAGE_FILE,
        prelabels=directory / PRELABELS_DIRECTORY,
        unknown=page.unknown_count,
        shown=len(embeddings),
        groups=group_count,
        notes=[*page.notes, *similarities.causes],
        failures=crops.failures,
    )


def _extract_crops(
    inputs: ReviewInputs, selected: Sequence[int], predictor: Predictor, dataset_directory: Path
) -> _Crops:
    """Decode each frame once: for the pre-labels, the thumbnails and the encoder."""
    crops, selected_indices = _Crops(), set(selected)
    image_directory = dataset_directory / prelabels.IMAGE_DIRECTORY
    paths = DrawingPaths(image_directory, {row.file_name for row in inputs.rows})
    for name, frame, indices in read_unknown_frames(inputs, selected_indices, crops.failures):
        # Without a timestamp, a video frame is named as a page of a TIFF is.
        path = paths.assign_path(name, frame._replace(timestamp=None))
        prelabels.write_image(inputs.input_directory / name, frame, path)
        height, width = frame.pixels.shape[:2]
        file_name = path.relative_to(image_directory).as_posix()
        crops.images.append(prelabels.PrelabeledImage(file_name, (width, height), indices))
        if shown_indices := [index for index in indices if index in selected_indices]:
            boxes = np.stack([inputs.rows[index].box for index in shown_indices])
            embeddings = predictor.embed_boxes([frame.pixels], [boxes])
            for index, box, embedding in zip(shown_indices, boxes, embeddings, strict=True):
                crops.embeddings[index] = embedding
                crops.thumbnails[index] = encode_thumbnail(frame.pixels, box, unknown=True)
    return crops


def _compare_crops(embeddings: Mapping[int, np.ndarray], predictor: Predictor) -> _Similarities:
    """Group the boxes and find their nearest training objects, as far as the model allows."""
    result, stacked = _Similarities(), np.stack(list(embeddings.values()))
    try:
        index = TrainingIndex(predictor)
    except InputError as error:
        result.notes.append("No training objects are shown: the training data is unavailable.")
        result.causes.append(str(error))
        descriptors = normalize_rows(stacked)
        groups = group_descriptors(descriptors, descriptors)
        result.groups = dict(zip(embeddings, groups.tolist(), strict=True))
        return result
    descriptors = index.compute_descriptors(stacked)
    groups = group_descriptors(descriptors, index.bank)
    result.groups = dict(zip(embeddings, groups.tolist(), strict=True))
    bank_rows, cosines = index.find_neighbors(descriptors)
    class_names = {}
    try:
        for bank_row, name, pixels, box in index.read_objects(np.unique(bank_rows)):
            class_names[bank_row] = name
            result.training_thumbnails[bank_row] = encode_thumbnail(pixels, box, unknown=False)
    except InputError as error:
        result.training_thumbnails.clear()
        result.notes.append(
            "Training objects have no thumbnails: the training data is unavailable or has changed."
        )
        result.causes.append(str(error))
        class_names = index.find_class_names(np.unique(bank_rows))
    for row_index, rows, row_cosines in zip(embeddings, bank_rows, cosines, strict=True):
        result.neighbors[row_index] = [
            Neighbor(row, class_names[row], cosine)
            for row, cosine in zip(rows.tolist(), row_cosines.tolist(), strict=True)
            if row in class_names
        ]
    return result


def _build_page(
    inputs: ReviewInputs,
    crops: _Crops,
    similarities: _Similarities,
    group_names: Sequence[str],
    limit: int,
) -> ReviewPage:
    items: list[list[ReviewItem]] = [[] for _ in group_names]
    for index, number in similarities.groups.items():
        neighbors = similarities.neighbors.get(index, [])
        items[number].append(ReviewItem(inputs.rows[index], crops.thumbnails[index], neighbors))
    ungrouped, *clusters = (
        ReviewGroup(name, items[number], number > 0) for number, name in enumerate(group_names)
    )
    unknown_count = sum(row.detection.unknown for row in inputs.rows)
    notes = list(similarities.notes)
    if unknown_count > limit:
        notes.append(
            f"The page is limited to {limit:,} of the {unknown_count:,} unknown boxes, the most "
            f"outlying of each file. --limit sets that number, up to {MAX_LIMIT:,}."
        )
    if crops.failures:
        notes.append(f"Inputs left out as unreadable or changed: {len(crops.failures):,}.")
    if not inputs.is_recorded and inputs.threshold is not None:
        notes.append("The run recorded no threshold. The model's is shown; it fits all boxes.")
    return ReviewPage(
        model_name=inputs.model.name,
        score=inputs.score,
        threshold=inputs.threshold,
        known_count=len(inputs.rows) - unknown_count,
        unknown_count=unknown_count,
        groups=[group for group in (*clusters, ungrouped) if group.items],
        training_thumbnails=similarities.training_thumbnails,
        notes=notes,
    )
