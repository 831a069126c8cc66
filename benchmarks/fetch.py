"""Downloads and verifies what data.dvc lists. It never deletes or rewrites a file of the user's."""

import argparse
import hashlib
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, TypedDict

import requests
import yaml

from benchmarks.profile import ROOT
from ffs_mmdet.datasets.sources import get_data_root
from ffs_mmdet.scores.encoder_files import REPOSITORY, fetch_encoder
from ffs_mmdet.tools.process import exit_on_input_error
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import write_atomically

_ALGORITHMS = ("md5", "sha256")
# An archive or manual download: `gives`, and some of `url`, `file`, `into`, `how` and a checksum.
type Pin = dict[str, str]


class DataEntry(TypedDict, total=False):
    """An entry of data.dvc."""

    site: str
    archives: list[Pin]
    by_hand: list[Pin]
    checkpoints: list[str]
    verifier_encoder: bool


def read_pins() -> dict[str, DataEntry]:
    return yaml.safe_load((ROOT / "data.dvc").read_bytes())["meta"]


def describe_download(dataset_directory_name: str) -> str:
    """Say in one line where to get a directory of the data root, such as `VOCdevkit`."""
    directory = Path(dataset_directory_name)
    sources = [
        f"`make data DATASETS={name}` "
        + (f"lists the files to get from {pin['site']}" if "site" in pin else "downloads it")
        for name, pin in read_pins().items()
        if any(
            Path(item["gives"]).is_relative_to(directory)
            for item in (*pin.get("archives", []), *pin.get("by_hand", []))
        )
    ]
    return "; ".join(sources) or f"data.dvc lists no source for {dataset_directory_name}"


def fetch_entries(pins: dict[str, DataEntry], names: list[str], root: Path) -> None:
    """Fetch the entries `names`, or all. Failures are collected, and raised together at the end."""
    if unknown := set(names) - set(pins):
        raise InputError(f"no dataset {min(unknown)!r}; choose from {', '.join(pins)}")
    steps: list[Callable[[], None]] = []
    for entry in (pins[name] for name in names or pins):
        steps += [partial(_fetch_archive, pin, root) for pin in entry.get("archives", [])]
        steps += [partial(_check_manual_download, pin, root) for pin in entry.get("by_hand", [])]
        steps += [partial(_fetch_weights, name) for name in entry.get("checkpoints", [])]
        if entry.get("verifier_encoder"):
            steps.append(_fetch_encoder)
    errors = []
    for step in steps:
        try:
            step()
        except InputError as error:
            errors.append(str(error))
    if errors:
        raise InputError("\n".join(errors))


def _fetch_weights(name: str) -> None:
    from ffs_mmdet.compat.checkpoints import download_weights

    print(f"{name} is cached as {download_weights(name)}")


def _fetch_encoder() -> None:
    print(f"{REPOSITORY} is cached in {fetch_encoder()}")


def _fetch_archive(pin: Pin, root: Path) -> None:
    archive = root / "archives" / pin["url"].rpartition("/")[2]
    if archive.exists():
        _verify_archive(pin, archive)
    elif _is_unpacked(pin, archive, root):
        print(f"{root / pin['gives']} exists")
        return
    else:
        _download(pin, archive)
    _unpack_archive(pin, archive, root)


def _check_manual_download(pin: Pin, root: Path) -> None:
    """Verify and unpack the user's archive if it is there; else say how to get the data."""
    archive = root / "archives" / pin["file"] if "file" in pin else None
    if archive and archive.exists():
        _verify_archive(pin, archive)
        _unpack_archive(pin, archive, root)
    elif (root / pin["gives"]).exists():
        print(f"{root / pin['gives']} exists")
    else:
        print(f"Manual download for {root / pin['gives']}:\n  {pin['how']}")
        if archive:
            print(f"  Save a copy from any source as {archive} and rerun to verify and unpack it.")


def _describe_checksum_mismatch(pin: Pin, path: Path) -> str | None:
    algorithm = next(name for name in _ALGORITHMS if name in pin)
    with path.open("rb") as file:
        actual = hashlib.file_digest(file, algorithm).hexdigest()
    if actual == pin[algorithm]:
        return None
    return f"does not have the {algorithm.upper()} {pin[algorithm]}, but {actual}"


def _verify_archive(pin: Pin, archive: Path) -> None:
    if mismatch := _describe_checksum_mismatch(pin, archive):
        raise InputError(f"{archive} {mismatch}; the file is unchanged")
    print(f"Verified {archive}")


def _get_unpacking_marker(archive: Path) -> Path:
    """This file exists during unpacking, so that an interrupted run is resumed."""
    return archive.with_name(f"{archive.name}.unpacking")


def _is_unpacked(pin: Pin, archive: Path, root: Path) -> bool:
    return (root / pin["gives"]).exists() and not _get_unpacking_marker(archive).exists()


def _unpack_archive(pin: Pin, archive: Path, root: Path) -> None:
    if _is_unpacked(pin, archive, root):
        return
    print(f"Unpacking {archive}")
    _get_unpacking_marker(archive).touch()
    for name, content in _iterate_members(archive):
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"{archive} contains {name}, which is outside the data root")
        target = root / pin.get("into", "") / name
        if not (target.exists() or target.is_symlink()):
            with (
                write_atomically(target, durable=False) as temporary_path,
                temporary_path.open("wb") as file,
            ):
                shutil.copyfileobj(content, file)
    _get_unpacking_marker(archive).unlink()
    if not (root / pin["gives"]).exists():
        raise InputError(f"{archive} was unpacked into {root}, but contains no {pin['gives']}")


def _download(pin: Pin, archive: Path) -> None:
    partial_file = archive.with_name(f"{archive.name}.part")
    partial_file.parent.mkdir(parents=True, exist_ok=True)
    print(f"Downloading {pin['url']}")
    advice = f"Rerun, or first save a copy from any source as {archive}"
    headers = {"Range": f"bytes={partial_file.stat().st_size}-"} if partial_file.exists() else {}
    try:
        with requests.get(pin["url"], headers=headers, stream=True, timeout=60) as response:
            if response.status_code != requests.codes.range_not_satisfiable:
                response.raise_for_status()
                is_resumed = response.status_code == requests.codes.partial_content
                with partial_file.open("ab" if is_resumed else "wb") as file:
                    file.writelines(response.iter_content(2**20))
    except requests.RequestException as error:
        raise InputError(f"{pin['url']}: {error}. {advice}") from error
    if mismatch := _describe_checksum_mismatch(pin, partial_file):
        partial_file.unlink()
        raise InputError(f"{pin['url']}: the download {mismatch}. {advice}")
    partial_file.rename(archive)


def _iterate_members(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            files = (member for member in zipped.infolist() if not member.is_dir())
            yield from ((member.filename, zipped.open(member)) for member in files)
    else:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.isfile() and (content := tar.extractfile(member)):
                    yield member.name, content


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", help="names in data.dvc; all by default")
    with exit_on_input_error():
        fetch_entries(read_pins(), parser.parse_args().datasets, get_data_root())
