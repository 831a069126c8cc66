"""Sources of boxes. Each implements `structures.backend.DetectorBackend`."""

import inspect
from collections.abc import Callable

from ffs_mmdet.storage.model_directory import ModelDirectory
from ffs_mmdet.structures.backend import DetectorBackend
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.registry import Registry

# Takes a `ModelDirectory`, and may take the keyword argument `device`.
type BackendFactory = Callable[..., DetectorBackend]

HUGGING_FACE, NO_DETECTOR = "huggingface", "none"


def load_backend(model: ModelDirectory, device: str | None = None) -> DetectorBackend:
    factory = BACKENDS[model.backend]
    if device is None:
        return factory(model)
    if "device" not in inspect.signature(factory).parameters:
        raise InputError(f"{model.path}: its backend {model.backend} has no device argument")
    return factory(model, device=device)


def _load_mmdetection(model: ModelDirectory, device: str | None = None) -> DetectorBackend:
    from ffs_mmdet.backends.mmdetection.backend import MMDetectionBackend

    try:
        return MMDetectionBackend(model, device)
    except (LookupError, TypeError, ValueError, AttributeError, AssertionError) as error:
        # MMDetection reports an invalid setting with any of these.
        raise InputError(
            f"{model.path}: its config.py or weights are invalid ({error!r})"
        ) from error


def _load_huggingface(model: ModelDirectory, device: str | None = None) -> DetectorBackend:
    from ffs_mmdet.backends.huggingface import HuggingFaceBackend

    return HuggingFaceBackend(model, device)


def _refuse_detection(model: ModelDirectory, device: str | None = None) -> DetectorBackend:
    raise InputError(
        f"{model.path}: has no detector, only the verifier; give your detector's boxes with "
        "--boxes PATH, or to `Detector.verify`"
    )


BACKENDS = Registry[BackendFactory](
    "backend",
    {
        "mmdetection": _load_mmdetection,
        HUGGING_FACE: _load_huggingface,
        NO_DETECTOR: _refuse_detection,
    },
)
