"""How a dataset is read, without training on it."""

from pathlib import Path

from ffs_mmdet.datasets.sources import locate_source, resolve_cli_path
from ffs_mmdet.datasets.summary import DatasetSummary, summarize_source
from ffs_mmdet.structures.datasets import FlawAction
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.outputs import get_marker_name, mark_outputs

SAMPLES_FILE = "samples.jpg"


def inspect(data: Path | str, *, out: Path | str | None = None) -> DatasetSummary:
    """Return the format, splits, near-duplicates and flaws of `data`, which is `PATH[:SPLIT]`.

    Args:
        out: a directory for `samples.jpg`, a sheet of images with their boxes.
    """
    sheet_file = None if out is None else Path(out) / SAMPLES_FILE
    if sheet_file and sheet_file.exists():
        marker = sheet_file.with_name(get_marker_name(SAMPLES_FILE))
        if not marker.exists():
            raise InputError(f"{sheet_file}: already exists; choose another directory or remove it")
    summary = summarize_source(locate_source(resolve_cli_path(data)))
    if sheet_file:
        from ffs_mmdet.visualization.sample_sheet import draw_sample_sheet

        unusable = {flaw.file for flaw in summary.flaws if flaw.action is FlawAction.UNRESOLVED}
        images_by_split = {
            name: [image for image in split.images if image.path not in unusable]
            for name, split in summary.splits.items()
        }
        draw_sample_sheet(images_by_split, sheet_file)
        mark_outputs(sheet_file)
    return summary
