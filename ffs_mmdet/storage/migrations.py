"""Earlier versions of `model.json`, converted on reading. The files are left as they are."""

from collections.abc import Mapping
from pathlib import Path

from ffs_mmdet.storage.mmdetection_config import (
    BACKEND_NAME,
    CONFIG_FILE,
    WEIGHTS_FILE,
    read_config,
    summarize_config,
)


def migrate_metadata[Value](metadata: Mapping[str, Value], directory: Path) -> dict[str, Value]:
    additions: dict[str, object] = {}
    if metadata["version"] in (1, 2):
        # Every model was MMDetection's, and only its config named the data and the score.
        summary = summarize_config(read_config(directory))
        additions = {
            "backend": BACKEND_NAME,
            "backend_files": (CONFIG_FILE, WEIGHTS_FILE),
            "weights_checksum": "",
            "score_checksums": {},
            "other_calibrations": {},  # which version 1 lacks
            **summary,
        }
    return {**additions, **metadata}  # type: ignore[dict-item]
