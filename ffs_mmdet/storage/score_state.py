"""The file of a fitted score, in a model directory or in the cache."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from ffs_mmdet.scores import Arrays
from ffs_mmdet.storage.signature_arrays import ARRAY_NAMES, decode_signatures, encode_signatures
from ffs_mmdet.structures.image_signatures import ImageSignature
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import write_atomically


@dataclass(frozen=True)
class ScoreState:
    arrays: Arrays
    data_fingerprint: str = ""  # empty if the score was fitted on the model's training data
    # The images that the score was fitted on, and the detector was not trained on.
    image_signatures: frozenset[ImageSignature] = frozenset()

    @cached_property
    def checksum(self) -> str:
        digest = hashlib.sha256()
        for name in sorted(self.arrays):
            digest.update(np.ascontiguousarray(self.arrays[name]).data)
        return digest.hexdigest()[:16]


def write_score_state(path: Path, state: ScoreState) -> None:
    arrays = {name: np.ascontiguousarray(values) for name, values in state.arrays.items()}
    if state.image_signatures:
        arrays |= encode_signatures(state.image_signatures)
    metadata = {"data": state.data_fingerprint}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(arrays, metadata))


def read_score_state(path: Path) -> ScoreState:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
        signature_arrays = {name: arrays.pop(name) for name in ARRAY_NAMES if name in arrays}
        signatures = decode_signatures(signature_arrays) if signature_arrays else frozenset()
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"{path}: damaged; remove it to fit the score again") from error
    return ScoreState(arrays, metadata.get("data", ""), signatures)
