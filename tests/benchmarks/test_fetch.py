import hashlib
import io
import re
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch

from benchmarks.fetch import describe_download, fetch_entries, read_pins
from benchmarks.profile import ROOT
from ffs_mmdet.utils.errors import InputError
from tests import layouts


def build_tar(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
    return content.getvalue()


ARCHIVE = build_tar({"set/a.txt": b"a", "set/b.txt": b"b"})


@pytest.fixture
def pins(monkeypatch):
    starts = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            starts.append(int(self.headers.get("Range", "bytes=0-")[6:-1]))
            self.send_response(206 if starts[-1] else 200)
            self.end_headers()
            self.wfile.write(ARCHIVE[starts[-1] :])

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/set.tar"
        archive = {"url": url, "md5": hashlib.md5(ARCHIVE).hexdigest(), "gives": "set/b.txt"}
        by_hand = [{"gives": "closed/labels", "how": "Ask its publisher"}]
        yield {"set": {"archives": [archive], "starts": starts}, "closed": {"by_hand": by_hand}}
        server.shutdown()


def test_download_resumes_and_preserves_existing_files(pins, tmp_path, capsys):
    for name, content in (("set/a.txt", b"mine"), ("archives/set.tar.part", ARCHIVE[:100])):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(content)
    for _ in range(2):
        fetch_entries(pins, [], tmp_path)
    assert [(tmp_path / f"set/{name}.txt").read_text() for name in "ab"] == ["mine", "b"]
    assert pins["set"]["starts"] == [100]
    assert f"{tmp_path}/closed/labels:\n  Ask its publisher" in capsys.readouterr().out


def test_download_with_wrong_checksum_is_not_unpacked(pins, tmp_path):
    pins["set"]["archives"][0]["md5"] = "0" * 32
    with pytest.raises(InputError, match="does not have the MD5"):
        fetch_entries(pins, ["set"], tmp_path)
    assert not (tmp_path / "set").exists()


def test_user_archive_with_wrong_checksum_is_preserved(pins, tmp_path):
    (tmp_path / "archives").mkdir()
    (tmp_path / "archives/set.tar").write_text("mine")
    with pytest.raises(InputError, match="the file is unchanged"):
        fetch_entries(pins, ["set"], tmp_path)
    assert (tmp_path / "archives/set.tar").read_text() == "mine"


@pytest.mark.parametrize("algorithm", ["md5", "sha256"])
def test_manually_downloaded_archive_is_verified_and_unpacked(algorithm, tmp_path, capsys):
    pin = {"gives": "set/b.txt", "how": "Ask", "file": "copy.tar"}
    pins = {"set": {"by_hand": [{**pin, algorithm: hashlib.new(algorithm, ARCHIVE).hexdigest()}]}}
    archive = tmp_path / "archives/copy.tar"
    fetch_entries(pins, [], tmp_path)
    assert f"as {archive} and rerun" in capsys.readouterr().out
    archive.parent.mkdir()
    archive.write_bytes(build_tar({"set/b.txt": b"other"}))
    with pytest.raises(InputError, match=f"copy.tar does not have the {algorithm.upper()}"):
        fetch_entries(pins, [], tmp_path)
    assert not (tmp_path / "set").exists()
    archive.write_bytes(ARCHIVE)
    fetch_entries(pins, [], tmp_path)
    assert (tmp_path / "set/b.txt").read_text() == "b"
    # An archive is also verified if the user has unpacked it already.
    archive.write_bytes(ARCHIVE[:-1])
    with pytest.raises(InputError, match="the file is unchanged"):
        fetch_entries(pins, [], tmp_path)


def test_weights_and_encoder_are_fetched_despite_an_earlier_failure(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FFS_ENCODER", str(layouts.write_dinov2(tmp_path / "encoder")))
    absent, present = str(tmp_path / "absent.pth"), str(tmp_path / "present.pth")
    torch.save({}, present)
    pins = {"weights": {"checkpoints": [absent, present], "verifier_encoder": True}}
    with pytest.raises(InputError, match=r"absent\.pth: no such checkpoint"):
        fetch_entries(pins, [], tmp_path)
    output = capsys.readouterr().out
    assert f"cached as {present}" in output
    assert f"cached in {tmp_path / 'encoder'}" in output


def test_data_dvc_lists_every_checkpoint_and_dataset_of_the_configs():
    text = "".join(path.read_text() for path in (ROOT / "configs").rglob("*.py"))
    checkpoints = set(re.findall(r'checkpoint="([^"]+)"', text))
    assert checkpoints == set(read_pins()["weights"]["checkpoints"])
    values = "".join(re.findall(r'(?:sources|inliers|outliers)=(\[.*?\]|".*?")', text))
    directories = set(re.findall(r'"(\w[\w/]*)', values))
    assert {"kitti", "bdd100k", "openimages", "VOCdevkit/VOC2012"} <= directories
    for directory in directories:
        assert "make data DATASETS=" in describe_download(directory)
    assert "DATASETS=bdd100k-detection" in describe_download("bdd100k/labels/det_20")
