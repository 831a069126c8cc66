import argparse
import functools
import io
import json
import os
import pickle
import struct
import tarfile
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.runner.checkpoint import CheckpointLoader

from ffs_mmdet.api import import_checkpoint
from ffs_mmdet.backends.mmdetection.model import MMDetectionModel
from ffs_mmdet.compat.checkpoints import (
    download_weights,
    find_cached_weights,
    get_weights_url,
    read_checkpoint,
)
from ffs_mmdet.compat.restricted_unpickler import ObjectPlaceholder
from ffs_mmdet.storage.model_directory import read_model
from ffs_mmdet.utils.errors import InputError

WEIGHTS = {"weight": torch.arange(6.0).view(2, 3)}


def save_legacy(content, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(content, path, _use_new_zipfile_serialization=False)
    return path


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_legacy_tensors_keep_values_dtypes_and_sharing(tmp_path):
    base = torch.arange(24.0)
    state = torch.nn.BatchNorm2d(2).state_dict()
    state.update(base=base, view=base[4:16].view(3, 4).t(), empty=torch.empty(0, 3))
    state.update(parameter=torch.nn.Parameter(base * 2), mask=base > 3, half=base.half())
    actual = read_checkpoint(save_legacy(state, tmp_path / "old.pth"))
    assert_equal(actual, state)
    assert actual._metadata == state._metadata
    assert actual["view"].data_ptr() == actual["base"][4:].data_ptr()


def test_legacy_unsupported_objects_become_placeholders(tmp_path):
    objects = [np.float64(0.5), np.arange(3), argparse.Namespace(a=1), torch.nn.Linear(1, 1)]
    plain_data = {"CLASSES": ("café", "dog"), "bytes": b"\xff", "set": {1}}
    content = {"state_dict": WEIGHTS, "meta": plain_data, "objects": objects}
    actual = read_checkpoint(save_legacy(content, tmp_path / "old.pth"))
    assert_equal(actual["state_dict"], WEIGHTS)
    assert actual["meta"] == plain_data
    assert [type(item) for item in actual["objects"]] == [ObjectPlaceholder] * 4


class ListSubclass(list):
    pass


@pytest.mark.parametrize("zip_format", [False, True])
@pytest.mark.parametrize("container", [ConfigDict(a=1, b=2), deque([1]), ListSubclass([1, 2])])
def test_container_subclass_becomes_a_placeholder(container, zip_format, tmp_path):
    content = {"state_dict": WEIGHTS, "meta": container}
    torch.save(content, tmp_path / "a.pth", _use_new_zipfile_serialization=zip_format)
    actual = read_checkpoint(tmp_path / "a.pth")
    assert_equal(actual["state_dict"], WEIGHTS)
    assert isinstance(actual["meta"], ObjectPlaceholder)


@pytest.mark.parametrize("zip_format", [False, True])
def test_defaultdict_loads_as_a_dict(zip_format, tmp_path):
    base = torch.arange(8.0)
    weights = {"base": base, "view": base[2:6].view(2, 2).t(), "empty": torch.empty(0).long()}
    content = {"state_dict": defaultdict(list, weights), "milestones": Counter([8, 11])}
    torch.save(content, tmp_path / "a.pth", _use_new_zipfile_serialization=zip_format)
    actual = read_checkpoint(tmp_path / "a.pth")
    assert_equal(actual["state_dict"], weights)
    assert actual["state_dict"]["view"].data_ptr() == actual["state_dict"]["base"][2:].data_ptr()
    assert actual["milestones"] == {8: 1, 11: 1}


@pytest.mark.parametrize("zip_format", [False, True])
def test_pickled_command_is_not_run(zip_format, tmp_path):
    class Command:
        def __reduce__(self):
            return os.system, (f"touch {tmp_path}/marker",)

    path = tmp_path / "command.pth"
    torch.save({"meta": Command()}, path, _use_new_zipfile_serialization=zip_format)
    if zip_format:
        with pytest.raises(InputError, match="not a checkpoint of tensors"):
            read_checkpoint(path)
    else:
        assert isinstance(read_checkpoint(path)["meta"], ObjectPlaceholder)
    path.write_bytes(pickle.dumps(Command()))
    with pytest.raises(InputError, match="not a checkpoint of tensors"):
        read_checkpoint(path)
    assert not (tmp_path / "marker").exists()


def test_python2_pickle_with_cuda_storage_view(tmp_path):
    # Python 2's opcodes: U is a byte string, and an OrderedDict is built from a list of pairs.
    storage = (
        b"(U\x07storagectorch.cuda\nFloatStorage\nU\x011U\x06cuda:3K\x04U\x012K\x01K\x03\x87tQ"
    )
    tensor = b"ctorch._utils\n_rebuild_tensor\n(" + storage + b"K\x01K\x02\x85K\x01\x85tR"
    scalar = b"cnumpy.core.multiarray\nscalar\nNU\x02\xff\xfe\x86R"
    pairs = b"](](U\x01w" + tensor + b"e](U\x04meta" + scalar + b"ee"
    header = (torch.serialization.MAGIC_NUMBER, 1001, {"little_endian": True})
    (tmp_path / "old.pth").write_bytes(
        b"".join(pickle.dumps(item, 2) for item in header)
        + (b"\x80\x02ccollections\nOrderedDict\n" + pairs + b"\x85R.")
        + pickle.dumps(["1"], 2)
        + struct.pack("<q4f", 4, 10, 11, 12, 13)
    )
    actual = read_checkpoint(tmp_path / "old.pth")
    assert isinstance(actual, OrderedDict)
    assert_equal(actual["w"], torch.tensor([12.0, 13.0]))


def test_tar_format_with_legacy_parameter(tmp_path):
    dump = functools.partial(pickle.dumps, protocol=2)
    storage = b"\x80\x02K\x01U\x03cpuctorch\nFloatStorage\n\x87." + struct.pack(
        "<q7f", 7, *range(7)
    )
    tensor = b"\x80\x02K\x02K\x01ctorch\nFloatTensor\n\x87." + struct.pack(
        "<i4x5q", 2, 2, 3, 3, 1, 1
    )
    parameter = b"ctorch.nn.parameter\nParameter\n)\x81(U\x012QNN\x88\x89tb"
    members = {
        "storages": dump(1) + storage + dump([]),
        "tensors": dump(1) + tensor,
        "pickle": b"\x80\x02}U\x06weight" + parameter + b"s.",
    }
    with tarfile.open(tmp_path / "old.pth", "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    assert_equal(read_checkpoint(tmp_path / "old.pth"), {"weight": WEIGHTS["weight"] + 1})


def test_every_truncation_of_a_legacy_file_is_refused(tmp_path):
    path = save_legacy(WEIGHTS, tmp_path / "old.pth")
    for length in reversed(range(path.stat().st_size)):
        os.truncate(path, length)
        with pytest.raises(InputError, match=r"old\.pth: damaged"):
            read_checkpoint(path)


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("MMENGINE_HOME", str(tmp_path))
    return tmp_path / "torch/hub/checkpoints"


@pytest.fixture
def server_url(tmp_path, cache_directory, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_download_is_cached_per_url(server_url, cache_directory, tmp_path):
    contents = {"a": WEIGHTS, "b": {"bias": torch.ones(1)}}
    (tmp_path / "open_mmlab.json").write_text(json.dumps({"a": f"{server_url}/a/old.pth"}))
    names = {"a": "open-mmlab://a", "b": f"{server_url}/b/old.pth"}
    for key, name in names.items():
        source = save_legacy(contents[key], tmp_path / key / "old.pth")
        assert find_cached_weights(name) is None
        download_weights(name)
        source.unlink()
    assert find_cached_weights(names["a"]) == cache_directory / "old.pth"
    for key, name in names.items():
        assert_equal(CheckpointLoader.load_checkpoint(name), contents[key])


def test_invalid_download_is_not_cached(server_url, cache_directory, tmp_path):
    (tmp_path / "page.pth").write_text("<html>Sign in</html>")
    for name, cause in (("page.pth", "not a valid checkpoint"), ("absent.pth", "404")):
        with pytest.raises(InputError, match=f"{name}: .*{cause}.*checkpoints/{name}"):
            download_weights(f"{server_url}/{name}")
    assert not list(cache_directory.iterdir())


@pytest.mark.parametrize(
    ("name", "file_name"),
    [
        ("open-mmlab://regnetx_4.0gf", "regnetx_4.0gf-a88f671e.pth"),
        ("open-mmlab://detectron2/resnet50_caffe", "resnet50_msra-5891d200.pth"),
        ("torchvision://resnet50", "resnet50-0676ba61.pth"),
    ],
)
def test_zoo_names_load_offline_from_the_hub_cache(name, file_name, cache_directory):
    assert get_weights_url(name).endswith(file_name)
    assert save_legacy(WEIGHTS, cache_directory / file_name) == find_cached_weights(name)
    assert_equal(CheckpointLoader.load_checkpoint(name), WEIGHTS)


def test_import_checkpoint_reads_a_published_mmdetection_file(tmp_path):
    stored_model = Path(__file__).parents[1] / "fixtures/v2/model"
    model = read_model(stored_model)
    expected = dict(MMDetectionModel(model).build_detector(speedups=False).state_dict())
    meta = {
        "cfg": (stored_model / "config.py").read_text(),
        "dataset_meta": {"classes": model.classes},
        "seed": np.int64(0),
    }
    message_hub = {"log_scalars": {"train/loss": HistoryBuffer([1.0], [1])}}
    content = {"meta": meta, "state_dict": expected, "message_hub": message_hub}
    import_checkpoint(save_legacy(content, tmp_path / "old.pth"), tmp_path / "model")
    imported = MMDetectionModel(read_model(tmp_path / "model"))
    actual = imported.build_detector(speedups=False).state_dict()
    assert_equal(dict(actual), expected)
