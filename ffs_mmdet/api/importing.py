"""Other people's checkpoints."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ffs_mmdet.backends import BACKENDS
from ffs_mmdet.storage.mmdetection_config import BACKEND_NAME as MMDETECTION
from ffs_mmdet.storage.model_directory import ModelDirectory, create_model
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import require_unused_path


def import_checkpoint(
    checkpoint: Path | str,
    out: Path | str,
    *,
    classes: Sequence[str] = (),
    config: Path | str | None = None,
    backend: str = MMDETECTION,
) -> None:
    """Write a model directory from a checkpoint of MMDetection, Detectron2 or a plugin's backend.

    Args:
        classes: in the order of the logits, if the checkpoint does not name them.
        config: an MMDetection config, if the checkpoint holds none.
        backend: the name of a registered backend, which reads a copy of the checkpoint.
    """
    checkpoint, out, backend = Path(checkpoint), Path(out), BACKENDS.resolve_name(backend)
    require_unused_path(out)
    if backend != MMDETECTION:
        _import_for_backend(checkpoint, out, classes, backend)
        return

    from ffs_mmdet.backends.mmdetection.detectron2_import import import_detectron2
    from ffs_mmdet.backends.mmdetection.mmdet_import import import_mmdet
    from ffs_mmdet.compat.checkpoints import read_checkpoint

    content = read_checkpoint(checkpoint)
    if config or "state_dict" in content:
        import_mmdet(content, checkpoint, out, classes, Path(config) if config else None)
    else:
        import_detectron2(content, checkpoint, out, classes)


def _import_for_backend(checkpoint: Path, out: Path, classes: Sequence[str], backend: str) -> None:
    if not classes:
        raise InputError(f"{checkpoint}: name each class, in order, with --class")
    file_name = f"checkpoint{checkpoint.suffix}"
    model = ModelDirectory(
        path=out,
        backend=backend,
        backend_files=(file_name,),
        classes=tuple(classes),
        training={"imported_from": checkpoint.name},
    )
    with create_model(model) as temporary_directory:
        shutil.copyfile(checkpoint, temporary_directory / file_name)
        # A checkpoint that the backend cannot load must leave no model directory.
        BACKENDS[backend](replace(model, path=temporary_directory))
