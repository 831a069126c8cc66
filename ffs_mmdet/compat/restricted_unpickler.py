"""A restricted reader for the checkpoints that `torch.load(weights_only=True)` rejects.

Those are the two formats that predate torch 1.6, and zip files that hold a subclass of `dict` or
`list`. No global that a pickle names is imported: it resolves to a tensor or container
constructor, or to an inert placeholder.
"""

import os
import pickle
import struct
import tarfile
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class ObjectPlaceholder:
    """Placeholder for a class or function that a checkpoint names. It discards all state."""

    def __init__(self, *_args: object, **_kwargs: object) -> None:
        pass

    def _discard(self, *_args: object) -> None:
        pass

    __setstate__ = __setitem__ = __call__ = append = extend = add = _discard


def _rebuild_tensor(
    storage: Tensor, offset: int, size: tuple[int, ...], stride: tuple[int, ...], *_flags: object
) -> Tensor:
    return storage.as_strided(size, stride, storage.storage_offset() + offset)


def _rebuild_parameter(data: Tensor | None = None, *_flags: object) -> Tensor:
    return torch.nn.Parameter(torch.empty(0) if data is None else data, requires_grad=False)


_CONSTRUCTORS: dict[str, Callable[..., object]] = {
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": Counter,
    "collections.defaultdict": lambda *_default_factory: {},
    "builtins.set": set,
    "__builtin__.set": set,
    "_codecs.encode": lambda text, _encoding: text.encode("latin-1"),
    "torch.Size": torch.Size,
    "torch._utils._rebuild_tensor": _rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "torch._utils._rebuild_parameter": _rebuild_parameter,
    "torch._utils._rebuild_parameter_with_state": _rebuild_parameter,
    "torch.nn.parameter.Parameter": _rebuild_parameter,
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if module in ("torch", "torch.cuda") and name in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name]
        constructor = _CONSTRUCTORS.get(f"{module}.{name}", ObjectPlaceholder)
        # A new class per lookup, since the BUILD opcode can set attributes on the returned object.
        return type(name, (), {"__new__": lambda _class, *args, **_kwargs: constructor(*args)})


def _unpickle(file: IO[bytes], persistent_load: Callable[[Any], object] | None = None) -> Any:
    # Python 2 pickles store both text and NumPy's raw bytes as `str`.
    unpickler = _RestrictedUnpickler(file, encoding="utf-8", errors="replace")
    if persistent_load:
        unpickler.persistent_load = persistent_load  # type: ignore[method-assign]
    return unpickler.load()


def _read_int64(file: IO[bytes], count: int) -> tuple[int, ...]:
    return struct.unpack(f"<{count}q", file.read(8 * count))


def _read_storage(file: IO[bytes], dtype: torch.dtype, file_size: int) -> Tensor:
    """Read an element count and that many little-endian elements."""
    byte_count = _read_int64(file, 1)[0] * dtype.itemsize
    if not 0 <= byte_count <= file_size or len(data := file.read(byte_count)) != byte_count:
        raise EOFError(f"a storage of {byte_count} bytes extends past the end of the file")
    return _create_storage(data, dtype)


def _create_storage(data: bytes, dtype: torch.dtype) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.empty(0, dtype=dtype)


def _read_pickle_sequence(file: IO[bytes], file_size: int) -> object:
    """torch 0.1.10 to 1.5: three header pickles, the object, its storage keys, the storages."""
    if _unpickle(file) != _MAGIC_NUMBER:
        raise pickle.UnpicklingError("invalid magic number")
    _protocol_version, _system_info = _unpickle(file), _unpickle(file)
    storages: dict[str, Tensor] = {}
    allocated_bytes = 0

    def allocate_storage(persistent_id: tuple[Any, ...]) -> object:
        nonlocal allocated_bytes
        if persistent_id[0] == "module":
            return persistent_id[1]
        _, dtype, key, _device, element_count, view = persistent_id
        if key not in storages:
            allocated_bytes += element_count * dtype.itemsize
            if allocated_bytes > file_size:
                raise EOFError(f"the storages exceed the file's {file_size} bytes")
            storages[key] = torch.empty(element_count, dtype=dtype)
        return storages[key].narrow(0, view[1], view[2]) if view else storages[key]

    checkpoint = _unpickle(file, allocate_storage)
    keys = _unpickle(file)
    if sorted(keys) != sorted(storages):
        raise pickle.UnpicklingError("the stored keys differ from the referenced storages")
    for key in keys:
        storage = storages[key]
        storage.copy_(_read_storage(file, storage.dtype, file_size).view(storage.shape))
    return checkpoint


def _read_tar(archive: tarfile.TarFile, file_size: int) -> object:
    """The earliest format, which torchvision's first ResNets have."""

    def open_member(name: str) -> IO[bytes]:
        if (member := archive.extractfile(name)) is None:
            raise pickle.UnpicklingError(f"member {name} is not a file")
        return member

    tensors: dict[int, Tensor] = {}
    file = open_member("storages")
    for _ in range(_unpickle(file)):
        key, _device, dtype = _unpickle(file)
        tensors[key] = _read_storage(file, dtype, file_size)
    for key, root_key, offset, element_count in _unpickle(file):
        tensors[key] = tensors[root_key].narrow(0, offset, element_count)
    file = open_member("tensors")
    for _ in range(_unpickle(file)):
        key, storage_key, _tensor_type = _unpickle(file)
        (dimension_count,) = struct.unpack("<i4x", file.read(8))
        size, stride = _read_int64(file, dimension_count), _read_int64(file, dimension_count)
        tensors[key] = _rebuild_tensor(tensors[storage_key], _read_int64(file, 1)[0], size, stride)
    return _unpickle(
        open_member("pickle"), lambda key: key[0] if isinstance(key, tuple) else tensors[int(key)]
    )


def _read_zip(archive: zipfile.ZipFile, file_size: int) -> object:
    """torch 1.6 and later: the object in `data.pkl`, and one uncompressed member per storage."""
    if sum(member.file_size for member in archive.infolist()) > file_size:
        raise EOFError(f"the members exceed the file's {file_size} bytes")
    root = archive.namelist()[0].partition("/")[0]
    byte_order_member = f"{root}/byteorder"
    if byte_order_member in archive.namelist() and archive.read(byte_order_member) != b"little":
        raise pickle.UnpicklingError("the storages are not little-endian")
    storages: dict[str, Tensor] = {}

    def load_storage(persistent_id: tuple[str, torch.dtype, str, str, int]) -> Tensor:
        _, dtype, key, _device, _element_count = persistent_id
        if key not in storages:
            storages[key] = _create_storage(archive.read(f"{root}/data/{key}"), dtype)
        return storages[key]

    with archive.open(f"{root}/data.pkl") as file:
        return _unpickle(file, load_storage)


def is_zip_checkpoint(path: Path) -> bool:
    # `zipfile.is_zipfile` searches the end of the file, where tensor data can match by chance.
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def read_with_restricted_unpickler(path: Path) -> object:
    """Return the saved object with CPU tensors. Raise `UnpicklingError` for any invalid file."""
    with path.open("rb") as file:
        file_size = os.fstat(file.fileno()).st_size
        try:
            if is_zip_checkpoint(path):
                with zipfile.ZipFile(file) as zip_archive:
                    return _read_zip(zip_archive, file_size)
            if file.peek(1).startswith(pickle.PROTO):
                return _read_pickle_sequence(file, file_size)
            with tarfile.open(fileobj=file, mode="r:") as archive:
                return _read_tar(archive, file_size)
        # A malformed pickle can raise any exception type.
        except Exception as error:
            raise pickle.UnpicklingError(str(error)) from error
