"""File digests, and writes that a crash or a full disk cannot leave incomplete."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from ffs_mmdet.utils.errors import InputError

_DIGEST_LENGTH = 16


@contextmanager
def write_atomically(
    target: Path, *, durable: bool = True, keep_suffix: bool = False
) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `target` on success.

    Args:
        durable: flush a file to the disk first, so that it also survives a power failure.
        keep_suffix: for writers that choose the format by the suffix.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    suffix = target.suffix if keep_suffix else ""
    temporary_path = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex[:8]}.partial{suffix}")
    try:
        yield temporary_path
        if durable and temporary_path.is_file():
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        # The error of a full disk has no file name.
        if error.errno and not error.filename:
            error.filename = str(target)
        raise
    finally:
        if temporary_path.is_dir():
            shutil.rmtree(temporary_path)
        temporary_path.unlink(missing_ok=True)


def write_json(target: Path, value: object) -> None:
    with write_atomically(target) as temporary_path:
        text = json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False)
        temporary_path.write_text(text + "\n", encoding="utf-8")


def compute_digest(path: Path) -> str:
    """Return the first 16 hexadecimal digits of the file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]


def compute_content_digest(content: bytes) -> str:
    """`compute_digest` of a file that has been read already."""
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]


def require_unused_path(path: Path) -> None:
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(f"{path}: already exists; choose another path or remove it")


def get_cache_directory() -> Path:
    return user_cache_path("ffs_mmdet", ensure_exists=True)
