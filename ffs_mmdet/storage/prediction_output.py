"""The output directory of `predict`. A run replaces only an earlier run's files, and all at once.

A manifest lists what the earlier run wrote. Every other entry of the directory is the user's.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypedDict

from filelock import FileLock, Timeout

from ffs_mmdet.storage.legacy_predictions import is_legacy_drawing, read_legacy_file_names
from ffs_mmdet.storage.prediction_run import RUN_KEY, PredictionRun
from ffs_mmdet.storage.review_output import find_unchanged_review_outputs
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import compute_digest
from ffs_mmdet.utils.outputs import (
    DRAWINGS_DIRECTORY,
    MANIFEST_FILE,
    PREDICTIONS_FILE,
    list_output_files,
    mark_outputs,
)

_WORKING_DIRECTORY = ".ffs-predict.partial"


class _Manifest(TypedDict):
    predictions_digest: str
    drawing_sizes: dict[str, int]  # in bytes, by path relative to the drawings directory


def find_replaceable_outputs(directory: Path, *, drawings: bool) -> list[Path]:
    """Return the outputs of an earlier run. Raise if replacing them would delete a user's file.

    Args:
        drawings: whether the new run draws. If not, it can leave a user's `drawn` in place.
    """
    predictions_file = directory / PREDICTIONS_FILE
    drawings_directory = directory / DRAWINGS_DIRECTORY
    drawing_sizes = _read_drawing_sizes(drawings_directory)
    if manifest := _read_manifest(directory):
        is_generated = (
            predictions_file.is_file()
            and compute_digest(predictions_file) == manifest["predictions_digest"]
        )
        generated_drawings = {
            name for name, _ in drawing_sizes.items() & manifest["drawing_sizes"].items()
        }
    else:
        input_names = read_legacy_file_names(predictions_file)
        is_generated = input_names is not None
        generated_drawings = {
            name
            for name in drawing_sizes
            if input_names is not None and is_legacy_drawing(drawings_directory, name, input_names)
        }

    outputs = [predictions_file, directory / MANIFEST_FILE]
    user_paths = []
    if not is_generated and predictions_file.exists(follow_symlinks=False):
        user_paths.append(predictions_file)
    if drawings or generated_drawings:
        outputs.append(drawings_directory)
        user_paths += [
            drawings_directory / name for name in sorted(drawing_sizes.keys() - generated_drawings)
        ]
        if drawings_directory.is_symlink() or drawings_directory.is_file():
            user_paths.append(drawings_directory)
    if user_paths:
        raise InputError(
            f"{user_paths[0]}: was not written by predict or was changed since, and would be "
            "lost; move it or choose another --out"
        )
    return [path for path in outputs if path.exists()]


@contextmanager
def create_staging_directory(directory: Path) -> Iterator[Path]:
    """Lock the output directory, and yield a temporary one inside it for `commit_outputs`."""
    working_directory = directory / _WORKING_DIRECTORY
    new_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    working_directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(working_directory / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"{directory}: another predict or review is writing to it") from error
    try:
        staging_directory = working_directory / "staging"
        # A process that was killed with SIGKILL leaves its files.
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir()
        yield staging_directory
    finally:
        shutil.rmtree(working_directory, ignore_errors=True)
        lock.release()
        with suppress(OSError):
            for path in new_directories:
                path.rmdir()


def commit_outputs(staging_directory: Path, directory: Path, run: PredictionRun) -> None:
    """Replace the earlier outputs by the staged ones, and remove the review of the earlier ones."""
    staged_drawings = staging_directory / DRAWINGS_DIRECTORY
    manifest = _Manifest(
        predictions_digest=compute_digest(staging_directory / PREDICTIONS_FILE),
        drawing_sizes=_read_drawing_sizes(staged_drawings),
    )
    # ASCII escapes also cover file names that are not valid UTF-8.
    manifest_text = json.dumps({**manifest, RUN_KEY: run.to_dict(directory)})
    (staging_directory / MANIFEST_FILE).write_text(manifest_text, encoding="ascii")
    if staged_drawings.exists():
        mark_outputs(staged_drawings)
    # The user may have added files during the run.
    earlier_outputs = find_replaceable_outputs(directory, drawings=staged_drawings.exists())
    for path in find_unchanged_review_outputs(directory):
        # The images of the pre-labels can be this run's inputs.
        inputs, real_path = (run.input_directory / name for name in run.input_sizes), path.resolve()
        if path.is_file() or not any(file.resolve().is_relative_to(real_path) for file in inputs):
            earlier_outputs.append(path)
    replace_outputs(staging_directory, directory, earlier_outputs)


def replace_outputs(staging_directory: Path, directory: Path, earlier_outputs: list[Path]) -> None:
    """Swap `earlier_outputs` for the staged files. An interruption restores the earlier ones."""
    renames = [(path, staging_directory / f"earlier-{path.name}") for path in earlier_outputs]
    renames += [(path, directory / path.name) for path in sorted(staging_directory.iterdir())]
    attempted_renames = []
    try:
        for source, target in renames:
            attempted_renames.append((source, target))
            source.rename(target)
    except BaseException:
        for source, target in reversed(attempted_renames):
            if not source.exists():
                target.rename(source)
        raise


def _read_manifest(directory: Path) -> _Manifest | None:
    try:
        manifest = json.loads((directory / MANIFEST_FILE).read_bytes())
        return _Manifest(
            predictions_digest=manifest["predictions_digest"],
            drawing_sizes=dict(manifest["drawing_sizes"]),
        )
    except FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError:
        return None


def _read_drawing_sizes(drawings_directory: Path) -> dict[str, int]:
    return {
        file.relative_to(drawings_directory).as_posix(): file.lstat().st_size
        for file in list_output_files(drawings_directory)
    }
