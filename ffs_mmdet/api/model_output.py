"""The `--out` of `train` and `fit`: a model replaces another only on request, and when complete."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ffs_mmdet.storage.model_directory import METADATA_FILE, read_model
from ffs_mmdet.storage.model_updates import create_archive_directory, move_model, require_writable
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import require_unused_path


def validate_output(out: Path, *, overwrite: bool) -> None:
    if not (out / METADATA_FILE).is_file():
        require_unused_path(out)
    elif not overwrite:
        raise InputError(f"{out}: already holds a model; choose another path or add --overwrite")
    else:
        require_writable(read_model(out))


@contextmanager
def lock_work_dir(out: Path) -> Iterator[Path]:
    """Yield the directory in which the model is built. It is removed if it ends up empty."""
    work_dir = out.with_name(f"{out.name}.work")
    work_dir.mkdir(parents=True, exist_ok=True)
    lock_file = work_dir / ".lock"
    lock = FileLock(lock_file)
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"{out}: another training is writing it") from error
    try:
        yield work_dir
    finally:
        lock.release()
        if set(work_dir.iterdir()) <= {lock_file}:
            lock_file.unlink(missing_ok=True)
            work_dir.rmdir()


def move_to_output(model_path: Path, out: Path, work_dir: Path) -> None:
    """Move the model to `out`, and the model that was there to an archive in `work_dir`."""
    if (out / METADATA_FILE).is_file():
        move_model(read_model(out), create_archive_directory(work_dir) / out.name)
    move_model(read_model(model_path), out)
