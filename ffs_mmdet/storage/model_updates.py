"""Changes to an existing model directory: calibrating, undoing that, and moving it."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp

from filelock import FileLock

from ffs_mmdet.storage import mmdetection_config
from ffs_mmdet.storage.model_directory import (
    ENCODER_DIRECTORY,
    METADATA_FILE,
    SCORE_STATE_DIRECTORY,
    ModelDirectory,
    read_model,
    write_metadata,
)
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import write_atomically

BACKUP_DIRECTORY = "previous"
_LOCK_FILE = ".lock"


def require_writable(model: ModelDirectory) -> None:
    try:
        TemporaryFile(dir=model.path).close()
    except OSError as error:
        raise InputError(
            f"{model.path}: cannot be written ({error.strerror}); calibrate a copy of it"
        ) from error


@contextmanager
def lock_model(model: ModelDirectory) -> Iterator[ModelDirectory]:
    """Exclude other writers, and yield the directory's current state."""
    with FileLock(model.path / _LOCK_FILE):
        yield read_model(model.path)


def back_up_calibrations(model: ModelDirectory, replaced_files: list[Path]) -> None:
    """Keep `model.json`, and the fitted scores about to be replaced, for `restore_calibrations`."""
    backup_directory = model.path / BACKUP_DIRECTORY
    with write_atomically(backup_directory) as temporary_directory:
        temporary_directory.mkdir()
        for file in filter(Path.is_file, [model.path / METADATA_FILE, *replaced_files]):
            shutil.copyfile(file, temporary_directory / file.name)
        shutil.rmtree(backup_directory, ignore_errors=True)


def restore_calibrations(model: ModelDirectory) -> ModelDirectory:
    """Swap the current calibrations with those before the last change. A second call undoes it."""
    require_writable(model)
    with lock_model(model) as model:
        backup_directory = model.path / BACKUP_DIRECTORY
        if not (backup_directory / METADATA_FILE).is_file():
            raise InputError(f"{model.path}: has no earlier calibration to restore")
        # `model.json` comes last. Until then, its checksums reveal an interrupted restore.
        contents = {
            model.get_score_file(file.stem): file.read_bytes()
            for file in backup_directory.glob("*.safetensors")
        }
        metadata = (backup_directory / METADATA_FILE).read_bytes()
        back_up_calibrations(model, list(contents))
        for file, content in {**contents, model.path / METADATA_FILE: metadata}.items():
            with write_atomically(file) as temporary_path:
                temporary_path.write_bytes(content)
    return read_model(model.path)


def create_archive_directory(work_dir: Path) -> Path:
    return Path(mkdtemp(prefix=time.strftime("earlier_%Y%m%d_%H%M%S_"), dir=work_dir))


def move_model(model: ModelDirectory, target: Path) -> None:
    """Move the model's files into `target`, and leave any other file in `model.path`."""
    is_mmdetection = model.backend == mmdetection_config.BACKEND_NAME
    config = mmdetection_config.read_config(model.path) if is_mmdetection else None
    directories = (SCORE_STATE_DIRECTORY, ENCODER_DIRECTORY, BACKUP_DIRECTORY)
    entries = [*model.list_files(), *(model.path / name for name in (*directories, _LOCK_FILE))]
    target.mkdir(parents=True, exist_ok=True)
    for entry in entries:
        if entry.exists() and entry.name != METADATA_FILE:
            shutil.move(entry, target / entry.name)
    if config is not None:
        mmdetection_config.write_config(config, target, target)
    # A directory becomes a model only with this file.
    write_metadata(replace(model, path=target), target)
    (model.path / METADATA_FILE).unlink()
    if not any(model.path.iterdir()):
        model.path.rmdir()
