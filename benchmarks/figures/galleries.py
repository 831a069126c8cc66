"""The leaderboard's galleries: best and worst images of its last FFS run, score and mixed set."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from benchmarks.figures.canvas import create_figure, draw_placeholder, list_first_seed_results
from benchmarks.profile import LEADERBOARD, Profile
from benchmarks.runs.evaluation_sets import read_planned_sets
from benchmarks.runs.result import NOT_RUN
from ffs_mmdet.evaluation.calibration import fit_calibration
from ffs_mmdet.evaluation.open_set import OpenSetMatches, match_open_set
from ffs_mmdet.inference.batching import decode_images
from ffs_mmdet.structures.datasets import ImageRecord
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.visualization.boxes import show_boxes
from ffs_mmdet.visualization.gallery import draw_gallery

BEST_IMAGE_COUNT, _HEIGHT_INCHES = 3, 2.8


def draw_galleries(profile: Profile) -> None:
    mistakes_file = profile.results / "leaderboard_mistakes.png"
    successes_file = profile.results / "leaderboard_successes.png"
    status = NOT_RUN
    for result in reversed(list_first_seed_results(profile, LEADERBOARD)):
        evaluation = result.plan["test"]
        if result.run.method != "ffs" or not evaluation["mixed"] or result.error:
            continue
        score, file = evaluation["scores"][-1], result.detections.mixed[-1]
        try:
            matches = match_open_set(file, fit_calibration(result.detections.inliers, score=score))
        except InputError:
            status = "failed"
            continue
        images, classes = read_planned_sets(evaluation).mixed[-1].images, evaluation["classes"]
        mark = f" ({profile.profile})" if profile.rehearsal else ""
        subject = f"FFS with {score}{mark} on {file.metadata.data}"
        draw_gallery(matches, images, classes, f"The worst mistakes of {subject}", mistakes_file)
        figure = _draw_successes(matches, images, classes)
        figure.suptitle(f"The best cases of {subject}", parse_math=False)
        figure.savefig(successes_file, dpi=100, metadata={"Software": None})
        return
    figure, axes = create_figure(1, 1, (7, 2))
    draw_placeholder(axes[0, 0], status)
    for output_file in (mistakes_file, successes_file):
        figure.savefig(output_file)


def select_best_images(matches: OpenSetMatches, image_count: int) -> list[int]:
    """Rank by having both known and unknown true positives, then fewest false, then most true."""
    unknown, correct = matches.boxes.unknown, matches.true_positive
    known_counts, unknown_counts, false_counts = (
        np.bincount(matches.boxes.image_index[mask], minlength=image_count)
        for mask in (correct & ~unknown, correct & unknown, ~correct)
    )
    kind_counts = np.sign(known_counts) + np.sign(unknown_counts)
    ranking = np.lexsort((-known_counts - unknown_counts, false_counts, -kind_counts))
    return ranking[:BEST_IMAGE_COUNT].tolist()


def _draw_successes(
    matches: OpenSetMatches, images: Sequence[ImageRecord], classes: Sequence[str]
) -> Figure:
    indices = select_best_images(matches, len(images))
    pixels = list(decode_images([images[index] for index in indices]))
    aspect_ratios = [rgb.shape[1] / rgb.shape[0] for rgb in pixels]
    size = (_HEIGHT_INCHES * sum(aspect_ratios), _HEIGHT_INCHES + 0.3)
    figure = Figure(size, layout="constrained")
    (axes,) = figure.subplots(1, len(indices), squeeze=False, width_ratios=aspect_ratios)
    for axis, rgb, boxes in zip(axes, pixels, matches.boxes.group_by_image(indices), strict=True):
        captions = np.where(boxes.unknown, "unknown", np.array(classes)[boxes.label])
        show_boxes(axis, rgb, boxes.box, captions.tolist(), boxes.unknown)
    return figure
