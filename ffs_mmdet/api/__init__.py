"""Each `ffs` command as a function. See docs/your-data.md."""

from ffs_mmdet.api.calibration import calibrate, restore_calibration
from ffs_mmdet.api.detector import Detector
from ffs_mmdet.api.evaluation import evaluate
from ffs_mmdet.api.fitting import fit
from ffs_mmdet.api.importing import import_checkpoint
from ffs_mmdet.api.inspection import inspect
from ffs_mmdet.api.prediction import predict
from ffs_mmdet.api.reviewing import review
from ffs_mmdet.api.training import train
from ffs_mmdet.structures.backend import Detection
from ffs_mmdet.utils.errors import InputError

__all__ = [
    "Detection",
    "Detector",
    "InputError",
    "calibrate",
    "evaluate",
    "fit",
    "import_checkpoint",
    "inspect",
    "predict",
    "restore_calibration",
    "review",
    "train",
]
