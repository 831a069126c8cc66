"""Where the files of the crop encoder, `facebook/dinov2-small`, come from."""

import os
import shutil
from pathlib import Path

from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import write_atomically

REPOSITORY, CONFIG_FILE, WEIGHTS_FILE = "facebook/dinov2-small", "config.json", "model.safetensors"
_FILES = (CONFIG_FILE, WEIGHTS_FILE)


def fetch_encoder() -> Path:
    """Return the directory that FFS_ENCODER names, or else the one in Hugging Face's cache."""
    if configured_directory := os.environ.get("FFS_ENCODER"):
        directory = Path(configured_directory).expanduser()
        if missing := [name for name in _FILES if not (directory / name).is_file()]:
            raise InputError(
                f"{directory / missing[0]}: is missing, though FFS_ENCODER names its directory"
            )
        return directory

    from huggingface_hub import hf_hub_download

    try:
        paths = [Path(hf_hub_download(REPOSITORY, name)) for name in _FILES]
    except OSError as error:
        raise InputError(
            f"the verifier and the dinov2 detector need {REPOSITORY}, which cannot be downloaded. "
            f"Set FFS_ENCODER to a directory with its {CONFIG_FILE} and {WEIGHTS_FILE}, or choose "
            f"--score energy and another detector. The cause: {error}"
        ) from error
    return paths[0].parent


def copy_encoder(source_directory: Path, target_directory: Path) -> None:
    with write_atomically(target_directory) as temporary_directory:
        temporary_directory.mkdir()
        for name in _FILES:
            shutil.copyfile(source_directory / name, temporary_directory / name)
