"""Markers on the images that commands write, so that no directory walk takes them as inputs."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

# A directory is marked by a file of this name inside it; a file by `.NAME.ffs-output` beside it.
OUTPUT_MARKER = ".ffs-output"
PREDICTIONS_FILE, DRAWINGS_DIRECTORY = "predictions.json", "drawn"
MANIFEST_FILE = ".ffs-predict.json"

_PREDICTIONS_HEADER = re.compile(
    rb'\[\r?\n(\]\r?\n\Z|\{"file_name": ".*"bbox": \[.*"outlier_score": .*"unknown": )'
)
_PREDICTIONS_HEADER_BYTES = 16_384
# File managers add these to any directory that they show.
_DISPOSABLE_PATTERNS = (
    OUTPUT_MARKER,
    ".DS_Store",
    "._*",
    "Thumbs.db",
    "desktop.ini",
    ".*.partial*",
)


def mark_outputs(*paths: Path) -> None:
    """Exclude files, or existing directories with all their content, from `walk_files`.

    Mark a directory only if the command created it: `--out` may hold the user's images too.
    """
    for path in paths:
        marker = path / OUTPUT_MARKER if path.is_dir() else path.parent / get_marker_name(path.name)
        marker.touch()


def list_output_files(directory: Path) -> list[Path]:
    """List hidden files and links too, unlike `walk_files`: a replacement would delete them all."""
    return [
        parent / name
        for parent, _, names in directory.walk()
        for name in names
        if not any(fnmatchcase(name, pattern) for pattern in _DISPOSABLE_PATTERNS)
    ]


def get_marker_name(file_name: str) -> str:
    return f".{file_name}{OUTPUT_MARKER}"


def has_predictions_layout(file: Path) -> bool:
    """Whether the file starts as `predict` writes it: a list with one detection per line."""
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return bool(_PREDICTIONS_HEADER.match(stream.read(_PREDICTIONS_HEADER_BYTES)))


def is_output_directory(directory: Path) -> bool:
    """Version 0.2 wrote no markers, so its `drawn` is recognized by the predictions beside it."""
    return (directory / OUTPUT_MARKER).exists() or (
        directory.name == DRAWINGS_DIRECTORY
        and not directory.with_name(MANIFEST_FILE).exists()
        and has_predictions_layout(directory.with_name(PREDICTIONS_FILE))
    )
