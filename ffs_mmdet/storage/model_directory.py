"""The model directory: a backend's name and files, classes, fitted scores and calibrations.

It is data, and builds nothing itself. See docs/formats.md.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypedDict

import safetensors.numpy

from ffs_mmdet.evaluation.calibration import Calibration
from ffs_mmdet.storage.migrations import migrate_metadata
from ffs_mmdet.storage.mmdetection_config import CONFIG_FILE
from ffs_mmdet.storage.relative_paths import make_paths_absolute, make_paths_relative
from ffs_mmdet.storage.signature_arrays import decode_signatures, encode_signatures
from ffs_mmdet.structures.image_signatures import ImageSignature
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import compute_digest, require_unused_path, write_atomically, write_json

VERSION = 3
NAME_IN_WORK_DIR = "model"
METADATA_FILE, METRICS_FILE, TRAINED_ON_FILE = "model.json", "metrics.json", "trained_on.txt"
SIGNATURES_FILE = "trained_on.safetensors"
SCORE_STATE_DIRECTORY, ENCODER_DIRECTORY = "scores", "encoder"


class TrainingSummary(TypedDict, total=False):
    seed: int
    iterations: int
    final: dict[str, float]  # the mean of each logged value over the last steps
    imported_from: str


@dataclass(frozen=True, kw_only=True)
class ModelDirectory:
    path: Path
    backend: str
    backend_files: tuple[str, ...] = ()  # names of the files that define the detector
    classes: tuple[str, ...]
    category_ids: tuple[int, ...] = ()  # by default, the classes count from 1
    method_score: str = "energy"  # the score that the method's paper evaluates with
    training_sources: tuple[str, ...] = ()
    validation_source: str | None = None
    training: TrainingSummary = field(default_factory=TrainingSummary)
    calibration: Calibration | None = None  # of the default score
    other_calibrations: Mapping[str, Calibration] = field(default_factory=dict)
    # Of the weights and of each fitted score, when they were calibrated. Empty before version 3.
    weights_checksum: str = ""
    score_checksums: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.category_ids) != len(self.classes):
            object.__setattr__(self, "category_ids", tuple(range(1, len(self.classes) + 1)))

    @property
    def name(self) -> str:
        path = self.path.resolve()
        return path.parent.name if path.name == NAME_IN_WORK_DIR else path.name

    @property
    def default_score(self) -> str:
        return self.calibration.score if self.calibration else self.method_score

    @property
    def calibrations(self) -> dict[str, Calibration]:
        default = {self.calibration.score: self.calibration} if self.calibration else {}
        return {**self.other_calibrations, **default}

    @property
    def encoder_directory(self) -> Path:
        return self.path / ENCODER_DIRECTORY

    def get_score_file(self, score_name: str) -> Path:
        return self.path / SCORE_STATE_DIRECTORY / f"{score_name}.safetensors"

    def list_files(self) -> list[Path]:
        """Return the model's top-level files. The directory may hold a user's files too."""
        names = (*self.backend_files, METADATA_FILE, METRICS_FILE, TRAINED_ON_FILE, SIGNATURES_FILE)
        return [self.path / name for name in names]

    def compute_weights_checksum(self) -> str:
        """Hash the backend's files, except a config, which users edit to switch speed-ups."""
        files = (self.path / name for name in self.backend_files if name != CONFIG_FILE)
        return "".join(map(compute_digest, files))

    def read_training_digests(self) -> set[str]:
        return set((self.path / TRAINED_ON_FILE).read_text(encoding="ascii").split())

    def read_training_signatures(self) -> frozenset[ImageSignature]:
        """An image that format version 1 or 2 recorded has a digest and no thumbnail."""
        path, signatures = self.path / SIGNATURES_FILE, frozenset[ImageSignature]()
        if path.exists():
            try:
                signatures = decode_signatures(safetensors.numpy.load_file(path))
            except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
                raise InputError(f"{path}: damaged ({error!r})") from error
        other_digests = self.read_training_digests() - {row.digest for row in signatures}
        return signatures.union(map(ImageSignature, other_digests))

    def add_training_signatures(self, signatures: Collection[ImageSignature]) -> None:
        """Call this under `lock_model`."""
        if signatures:
            _write_signatures(self.path, self.read_training_signatures().union(signatures))

    def add_calibrations(self, *calibrations: Calibration) -> ModelDirectory:
        """Return a copy with these calibrations, of which the first is the default."""
        others = self.calibrations | {
            calibration.score: calibration for calibration in calibrations
        }
        default = others.pop(calibrations[0].score)
        return replace(self, calibration=default, other_calibrations=others)

    def remove_calibrations(self, *score_names: str) -> ModelDirectory:
        others = {
            name: kept for name, kept in self.other_calibrations.items() if name not in score_names
        }
        default = None if self.default_score in score_names else self.calibration
        return replace(self, calibration=default, other_calibrations=others)


@contextmanager
def create_model(
    model: ModelDirectory, training_signatures: Collection[ImageSignature] = ()
) -> Iterator[Path]:
    """Yield a temporary directory for the backend's files. On success it becomes `model.path`."""
    require_unused_path(model.path)
    with write_atomically(model.path) as temporary_directory:
        write_metadata(model, temporary_directory)
        _write_signatures(temporary_directory, training_signatures)
        yield temporary_directory


def locate_model(path: Path) -> Path:
    """Return `path` if it is a model directory, or the model directory of the work dir `path`."""
    for directory in (path, path / NAME_IN_WORK_DIR):
        if (directory / METADATA_FILE).is_file():
            return directory
    if not path.exists():
        raise InputError(f"{path}: no such directory")
    raise InputError(
        f"{path}: neither a model directory (with {METADATA_FILE}) nor the work dir of a finished "
        "training"
    )


def read_model(path: Path | str) -> ModelDirectory:
    directory = locate_model(Path(path))
    try:
        metadata = json.loads((directory / METADATA_FILE).read_bytes())
        if metadata["version"] > VERSION:
            raise InputError(f"{directory}: format {metadata['version']} needs a newer ffs_mmdet")
        metadata = migrate_metadata(metadata, directory)
        if not metadata["classes"]:
            raise ValueError("it has no classes")
        calibration, others = metadata["calibration"], metadata["other_calibrations"]
        return ModelDirectory(
            path=directory,
            backend=metadata["backend"],
            backend_files=tuple(
                Path(name).name for name in _require_names(metadata["backend_files"])
            ),
            weights_checksum=metadata["weights_checksum"],
            score_checksums=dict(metadata["score_checksums"]),
            classes=_require_names(metadata["classes"]),
            category_ids=tuple(metadata["category_ids"]),
            method_score=metadata["method_score"],
            training_sources=make_paths_absolute(
                _require_names(metadata["training_sources"]), directory
            ),
            validation_source=make_paths_absolute(metadata["validation_source"], directory),
            training=metadata["training"],
            calibration=Calibration(**calibration) if calibration else None,
            other_calibrations={name: Calibration(**values) for name, values in others.items()},
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{directory / METADATA_FILE}: damaged ({error!r})") from error


def _require_names(names: Sequence[str]) -> tuple[str, ...]:
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"expected a list of strings, got {names!r}")
    return tuple(names)


def write_metadata(model: ModelDirectory, directory: Path) -> None:
    others = model.other_calibrations
    metadata = {
        "version": VERSION,
        **{name: value for name, value in vars(model).items() if name != "path"},
        "training_sources": make_paths_relative(model.training_sources, model.path),
        "validation_source": make_paths_relative(model.validation_source, model.path),
        "calibration": model.calibration.to_dict() if model.calibration else None,
        "other_calibrations": {name: others[name].to_dict() for name in others},
    }
    write_json(directory / METADATA_FILE, metadata)


def _write_signatures(directory: Path, signatures: Collection[ImageSignature]) -> None:
    with write_atomically(directory / SIGNATURES_FILE) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(encode_signatures(signatures)))
    digests = {signature.digest for signature in signatures}
    with write_atomically(directory / TRAINED_ON_FILE) as temporary_path:
        lines = (f"{digest}\n" for digest in sorted(digests))
        temporary_path.write_text("".join(lines), encoding="ascii")
