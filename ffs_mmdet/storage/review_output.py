"""The outputs of `review`. A manifest of their digests tells them from a user's files."""

import json
from pathlib import Path

from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import compute_digest
from ffs_mmdet.utils.outputs import list_output_files

PAGE_FILE, PRELABELS_DIRECTORY = "review.html", "prelabels"
_MANIFEST_FILE = ".ffs-review.json"
_OUTPUT_NAMES = (PAGE_FILE, PRELABELS_DIRECTORY)


def write_review_manifest(directory: Path) -> None:
    digests = {
        file.relative_to(directory).as_posix(): compute_digest(file)
        for name in _OUTPUT_NAMES
        for file in _list_files(directory / name)
    }
    (directory / _MANIFEST_FILE).write_text(json.dumps(digests), encoding="ascii")


def find_unchanged_review_outputs(directory: Path) -> list[Path]:
    """Return the manifest, and each output that holds only files as `review` wrote them."""
    try:
        digests = dict(json.loads((directory / _MANIFEST_FILE).read_bytes()))
    except FileNotFoundError, NotADirectoryError, ValueError, TypeError:
        return []

    def is_unchanged(file: Path) -> bool:
        expected = digests.get(file.relative_to(directory).as_posix())
        return expected is not None and not file.is_symlink() and compute_digest(file) == expected

    outputs = [directory / name for name in _OUTPUT_NAMES if (directory / name).exists()]
    unchanged = [path for path in outputs if all(map(is_unchanged, _list_files(path)))]
    return [*unchanged, directory / _MANIFEST_FILE]


def find_replaceable_review_outputs(directory: Path) -> list[Path]:
    """Return the outputs of an earlier review. Raise if one is a user's, or was edited."""
    outputs = find_unchanged_review_outputs(directory)
    for path in (directory / name for name in _OUTPUT_NAMES):
        if path.exists(follow_symlinks=False) and path not in outputs:
            raise InputError(
                f"{path}: was not written by review or was changed since, and would be lost; "
                "move it"
            )
    return outputs


def _list_files(path: Path) -> list[Path]:
    return list_output_files(path) if path.is_dir(follow_symlinks=False) else [path]
