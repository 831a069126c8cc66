"""`DetectorBackend` for the object detectors of Hugging Face's `transformers`.

Shapes: Q queries, C classes of the detector, K classes of the model.
"""

import itertools
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.special import expit, logsumexp, softmax

from ffs_mmdet.datasets.class_matching import match_class_names
from ffs_mmdet.storage.model_directory import ModelDirectory
from ffs_mmdet.structures.boxes import MAX_PROPOSALS, UNKNOWN_LABEL, BoxPredictions
from ffs_mmdet.structures.datasets import ImageSize
from ffs_mmdet.utils.device import resolve_device
from ffs_mmdet.utils.errors import InputError

if TYPE_CHECKING:
    from transformers import BaseImageProcessor, PreTrainedModel

PREFIX = "hf://"
CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"
FILE_NAMES = (CONFIG_FILE, "preprocessor_config.json", WEIGHTS_FILE)
MIN_CONFIDENCE, MAX_BOXES = 0.05, 300
# The logit of a class that the detector lacks. Scores need finite values.
_ABSENT_LOGIT = -1e4
_MAX_LISTED_CLASSES = 10
_logger = logging.getLogger(__name__)


class HuggingFaceBackend:
    columns = frozenset({"logits", "rpn_score"})

    def __init__(self, model: ModelDirectory, device: str | None = None) -> None:
        self.classes, self._device = model.classes, resolve_device(device)
        self._processor, self._network = _load_detector(model.path, str(model.path))
        torch.nn.Module.to(self._network, self._device)
        self._labels = np.array(match_class_names(_get_class_names(self._network), self.classes))

    @torch.no_grad()
    def predict_boxes(self, images: Sequence[np.ndarray]) -> list[BoxPredictions]:
        predictions = []
        for batch in self._group_images(images):
            # The copies are writable, as torch expects.
            batch = [np.array(image) for image in batch]
            inputs = self._processor(batch, return_tensors="pt", input_data_format="channels_last")
            outputs = self._network(**inputs.to(self._device))
            height, width = batch[0].shape[:2]
            predictions += [
                decode_queries(logits, boxes, self._labels, len(self.classes), (width, height))
                for logits, boxes in zip(
                    outputs.logits.cpu().numpy(), outputs.pred_boxes.cpu().numpy(), strict=True
                )
            ]
        return predictions

    def _group_images(self, images: Sequence[np.ndarray]) -> Iterator[list[np.ndarray]]:
        """Padding would make an image's boxes depend on its batch. A CPU gains nothing from one."""
        if self._device == "cpu":
            return ([image] for image in images)
        return (list(group) for _, group in itertools.groupby(images, np.shape))


def decode_queries(
    logits: np.ndarray, boxes: np.ndarray, labels: np.ndarray, class_count: int, size: ImageSize
) -> BoxPredictions:
    """Return one image's boxes of the model's classes, and then the others as proposals.

    Args:
        logits: (Q, C + 1) of a softmax head, which ends with the background; (Q, C) of a sigmoid.
        boxes: (Q, 4) centers and sizes, in fractions of the image's size.
        labels: (C,) the model's label of each class, or UNKNOWN_LABEL.
    """
    is_known = labels != UNKNOWN_LABEL
    class_logits = np.full((len(logits), class_count), _ABSENT_LOGIT, np.float32)
    for index in np.flatnonzero(is_known):
        class_logits[:, labels[index]] = np.maximum(
            class_logits[:, labels[index]], logits[:, index]
        )
    best_classes = logits[:, : len(labels)].argmax(axis=1)
    if logits.shape[1] > len(labels):
        # A query has one class. Every class that the model lacks counts as background.
        probabilities = softmax(logits, axis=1)
        queries = np.flatnonzero(is_known[best_classes])
        box_labels = labels[best_classes[queries]]
        background = logsumexp(logits[:, np.append(~is_known, True)], axis=1, keepdims=True)
        class_probabilities = np.exp(class_logits - logsumexp(logits, axis=1, keepdims=True))
        class_logits = np.hstack([class_logits, background], dtype=np.float32)
    else:
        probabilities, class_probabilities = expit(logits), expit(class_logits)
        queries, box_labels = np.indices(class_logits.shape).reshape(2, -1)
    rows = _rank_confident(class_probabilities[queries, box_labels])[:MAX_BOXES]
    # An object of a class that the model lacks is a candidate for an unknown box.
    object_scores = probabilities[:, : len(labels)].max(axis=1)
    proposals = _rank_confident(object_scores * ~is_known[best_classes])[:MAX_PROPOSALS]
    queries = np.append(queries[rows], proposals)
    box_labels = np.append(box_labels[rows], class_probabilities[proposals].argmax(axis=1))
    centers, extents = np.split(boxes[queries], 2, axis=1)
    corners = np.hstack([centers - extents / 2, centers + extents / 2]).clip(0, 1)
    return BoxPredictions(
        box=corners * np.array(size * 2, np.float32),
        label=box_labels.astype(np.int32),
        confidence=class_probabilities[queries, box_labels],
        proposal=np.arange(len(queries)) >= len(rows),
        columns={"logits": class_logits[queries], "rpn_score": object_scores[queries]},
    )


def _rank_confident(confidence: np.ndarray) -> np.ndarray:
    """Return the indices of the values from MIN_CONFIDENCE on, highest first."""
    indices = np.argsort(-confidence, kind="stable")
    return indices[confidence[indices] >= MIN_CONFIDENCE]


def copy_detector(name: str, classes: Sequence[str], target_directory: Path) -> str:
    """Write FILE_NAMES, which need no network. Return the origin, with the hub's commit hash."""
    _require_transformers()
    directory, origin = _fetch_detector(name)
    processor, network = _load_detector(directory, name)
    detector_classes = _get_class_names(network)
    labels = set(match_class_names(detector_classes, classes))
    missing_classes = [name for label, name in enumerate(classes) if label not in labels]
    if len(missing_classes) == len(classes):
        raise InputError(
            f"{name}: detects none of the dataset's classes ({', '.join(classes)}); the id2label "
            f"of its config.json starts with {', '.join(detector_classes[:_MAX_LISTED_CLASSES])}"
        )
    if missing_classes:
        _logger.warning(f"{name}: does not detect the classes {', '.join(missing_classes)}.")
    with _silence_transformers():
        network.save_pretrained(target_directory, max_shard_size="1000GB")
        processor.save_pretrained(target_directory)
    # safetensors makes its file readable by the owner alone.
    shutil.copymode(target_directory / CONFIG_FILE, target_directory / WEIGHTS_FILE)
    return origin


def _fetch_detector(name: str) -> tuple[Path, str]:
    location = name.removeprefix(PREFIX)
    if location and (directory := Path(location).expanduser()).is_dir():
        return directory, directory.resolve().name
    if not name.startswith(PREFIX):
        raise InputError(f"detector must be {PREFIX}NAME or an existing directory, got {name!r}")

    from huggingface_hub import snapshot_download

    repository, _, revision = location.partition("@")
    try:
        snapshot = snapshot_download(
            repository, revision=revision or None, allow_patterns=["*.json", "*.safetensors"]
        )
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: is no directory, and cannot be downloaded: {error}") from error
    return Path(snapshot), f"{PREFIX}{repository}@{Path(snapshot).name}"


def _load_detector(directory: Path, name: str) -> tuple[BaseImageProcessor, PreTrainedModel]:
    _require_transformers()
    from safetensors import SafetensorError
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    if not any(directory.glob("*.safetensors")):
        raise InputError(f"{name}: has no safetensors weights; other formats can execute code")
    try:
        with _silence_transformers():
            network, loading_info = AutoModelForObjectDetection.from_pretrained(
                directory,
                trust_remote_code=False,
                use_safetensors=True,
                local_files_only=True,
                # A config could otherwise name a kernel to download.
                attn_implementation="eager",
                dtype=torch.float32,
                output_loading_info=True,
            )
            processor = AutoImageProcessor.from_pretrained(
                directory, trust_remote_code=False, local_files_only=True
            )
    except (OSError, ValueError, KeyError, RuntimeError, ImportError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{name}: is no detector that transformers can load without remote code: {cause}"
        ) from error
    if missing_keys := loading_info["missing_keys"]:
        raise InputError(
            f"{name}: lacks {len(missing_keys)} of the detector's weights, such as "
            f"{min(missing_keys)}"
        )
    return processor, network.eval()


def _get_class_names(network: PreTrainedModel) -> list[str]:
    names = network.config.id2label or {}
    names_by_index = {int(index): name for index, name in names.items()}
    return [names_by_index.get(index, "") for index in range(len(names))]


def _require_transformers() -> None:
    try:
        import transformers  # noqa: F401
    except ImportError as error:
        raise InputError(
            "a Hugging Face detector needs the package transformers; install ffs_mmdet with the "
            f"extra [huggingface], or run `pip install transformers`. The cause: {error}"
        ) from error


@contextmanager
def _silence_transformers() -> Iterator[None]:
    """Hide its progress bars and its table of weights, whose faults are raised here."""
    from transformers.utils import logging as settings

    verbosity, shows_progress = settings.get_verbosity(), settings.is_progress_bar_enabled()
    settings.set_verbosity_error()
    settings.disable_progress_bar()
    try:
        yield
    finally:
        settings.set_verbosity(verbosity)
        if shows_progress:
            settings.enable_progress_bar()
