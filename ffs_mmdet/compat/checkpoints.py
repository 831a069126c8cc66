"""Writing weights, and reading them without executing anything in the file."""

import hashlib
import io
import pickle
import re
import sys
import zipfile
from collections.abc import Mapping
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import torch
from mmengine.runner import checkpoint as mmengine_checkpoint
from mmengine.runner.checkpoint import CheckpointLoader

from ffs_mmdet.compat.restricted_unpickler import (
    ObjectPlaceholder,
    is_zip_checkpoint,
    read_with_restricted_unpickler,
)
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import write_atomically

type MapLocation = str | torch.device | dict[str, str] | None

_UNSUPPORTED_CONTAINER_ERROR = re.compile(r"Can only (SETITEM|append|extend)")
_HTTP_SCHEMES = ("http://", "https://")
_HUGGING_FACE_SCHEME = "hf://"
_HUGGING_FACE_FILE = "model.safetensors"
_MODEL_ZOOS = {
    "open-mmlab://": mmengine_checkpoint.get_external_models,
    "openmmlab://": mmengine_checkpoint.get_external_models,
    "torchvision://": mmengine_checkpoint.get_torchvision_models,
    "modelzoo://": mmengine_checkpoint.get_torchvision_models,
    "mmcls://": mmengine_checkpoint.get_mmcls_models,
}


def write_checkpoint(path: Path, content: Mapping[str, object]) -> None:
    # Serialize to memory first, since torch reports a full disk as an internal error.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def _verify_checksums(path: Path) -> None:
    """torch writes a CRC-32 for each tensor, unless that is switched off, but never checks it."""
    with zipfile.ZipFile(path) as archive:
        if any(member.CRC for member in archive.infolist()) and (name := archive.testzip()):
            raise zipfile.BadZipFile(f"{name} fails its checksum")


def _deserialize(path: Path, map_location: MapLocation) -> object:
    if not is_zip_checkpoint(path):
        return read_with_restricted_unpickler(path)
    _verify_checksums(path)
    unsafe_names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    try:
        with torch.serialization.safe_globals([(ObjectPlaceholder, name) for name in unsafe_names]):
            return torch.load(path, map_location=map_location or "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        # torch adds items to built-in containers only, so not to the placeholder of a subclass.
        if not _UNSUPPORTED_CONTAINER_ERROR.search(str(error)):
            raise
    return read_with_restricted_unpickler(path)


def read_checkpoint(path: Path | str, map_location: MapLocation = "cpu") -> dict[str, Any]:
    """Return the tensors and plain data of a `.pth` file. Other objects become placeholders.

    `map_location` is ignored for files that need the restricted unpickler; they load to the CPU.
    """
    if not Path(path).is_file():
        raise InputError(f"{path}: no such checkpoint")
    try:
        checkpoint = _deserialize(Path(path), map_location)
    except (
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        ValueError,
        LookupError,
        zipfile.BadZipFile,
    ) as error:
        raise InputError(f"{path}: damaged, or not a checkpoint of tensors and data") from error
    if not isinstance(checkpoint, dict):
        raise InputError(f"{path}: holds a pickled object, not a dictionary of weights")
    return checkpoint


def get_weights_url(name: str) -> str:
    """Return the URL of an `init_cfg` checkpoint name, or its path if it names a local file."""
    scheme, separator, model = name.partition("://")
    scheme += separator
    if scheme == _HUGGING_FACE_SCHEME:
        from huggingface_hub import hf_hub_url

        return hf_hub_url(model, _HUGGING_FACE_FILE)
    if scheme not in _MODEL_ZOOS:
        return name
    urls = _MODEL_ZOOS[scheme]()
    if "mmlab" in scheme:
        model = mmengine_checkpoint.get_deprecated_model_names().get(model, model)
    if model not in urls:
        raise InputError(f"{name}: no such model")
    if urls[model].startswith(_HTTP_SCHEMES):
        return urls[model]
    # A user's open_mmlab.json can map a name to a path relative to MMEngine's home directory.
    return str(Path(mmengine_checkpoint._get_mmengine_home(), urls[model]))


def _get_url_file(cache_path: Path) -> Path:
    return cache_path.with_name(f"{cache_path.name}.url")


def _get_cache_path(url: str) -> Path:
    """Return torch hub's path for `url`, unless it holds the download of a different URL."""
    path = Path(torch.hub.get_dir(), "checkpoints", Path(urlparse(url).path).name)
    url_file = _get_url_file(path)
    if path.exists() and url_file.exists() and url_file.read_text(encoding="utf-8") != url:
        return path.with_name(f"{hashlib.sha256(url.encode()).hexdigest()[:12]}-{path.name}")
    return path


def find_cached_weights(name: str) -> Path | None:
    """Return the local file of an `init_cfg` checkpoint name, without network access."""
    if name.startswith(_HUGGING_FACE_SCHEME):
        from huggingface_hub import try_to_load_from_cache

        cached = try_to_load_from_cache(name.removeprefix(_HUGGING_FACE_SCHEME), _HUGGING_FACE_FILE)
        return Path(cached) if isinstance(cached, str) else None
    url = get_weights_url(name)
    path = _get_cache_path(url) if url.startswith(_HTTP_SCHEMES) else Path(url).expanduser()
    return path if path.is_file() else None


def download_weights(name: str) -> Path:
    """Return the local file of an `init_cfg` checkpoint name, downloading it unless cached."""
    if cached := find_cached_weights(name):
        return cached
    url = get_weights_url(name)
    if name.startswith(_HUGGING_FACE_SCHEME):
        from huggingface_hub import hf_hub_download

        try:
            repository = name.removeprefix(_HUGGING_FACE_SCHEME)
            return Path(hf_hub_download(repository, _HUGGING_FACE_FILE))
        except OSError as error:
            raise InputError(f"{name}: cannot download {url}: {error}") from error
    if not url.startswith(_HTTP_SCHEMES):
        raise InputError(f"{url}: no such checkpoint")
    path = _get_cache_path(url)
    try:
        with write_atomically(path) as temporary_path:
            torch.hub.download_url_to_file(url, str(temporary_path), progress=sys.stderr.isatty())
            # A truncated response or an error page must not enter the cache.
            read_checkpoint(temporary_path)
    except (OSError, HTTPException, InputError) as error:
        cause = "the response is not a valid checkpoint" if isinstance(error, InputError) else error
        raise InputError(f"cannot download {url}: {cause}. Save that file as {path}") from error
    with write_atomically(_get_url_file(path)) as temporary_path:
        temporary_path.write_text(url, encoding="utf-8")
    return path


# Replaces MMEngine's loaders, which either refuse old formats or unpickle without restriction.
@CheckpointLoader.register_scheme(
    prefixes=("", *_HTTP_SCHEMES, _HUGGING_FACE_SCHEME, *_MODEL_ZOOS), force=True
)
def load_from_name(name: str, map_location: MapLocation = "cpu") -> dict[str, Any]:
    """Read the checkpoint that `init_cfg` or `load_from` names."""
    path = download_weights(name)
    if name.startswith(_HUGGING_FACE_SCHEME):
        from safetensors.torch import load_file

        # timm's ResNets have the parameter names of MMDetection's, plus the classifier.
        return {key: value for key, value in load_file(path).items() if not key.startswith("fc.")}
    checkpoint = read_checkpoint(path, map_location)
    if name.startswith("mmcls://"):
        return mmengine_checkpoint._process_mmcls_checkpoint(checkpoint)
    return checkpoint
