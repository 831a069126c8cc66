"""What determines a result besides configs, code and data: library versions and the device type."""

import json
import os
import shutil
import sys
import tomllib
from importlib import metadata
from pathlib import Path

from benchmarks.profile import ROOT, Profile
from ffs_mmdet.utils.files import write_json

# The device nodes of NVIDIA's driver, ROCm and WSL.
_GPU_DEVICE_NODES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")


def detect_device_type() -> str:
    # Without a GPU driver, this spares a no-op `dvc repro` the import of torch.
    if not (shutil.which("nvidia-smi") or any(Path(node).exists() for node in _GPU_DEVICE_NODES)):
        return "cpu"
    from ffs_mmdet.utils.device import get_default_device

    return get_default_device()


def resolve_device_type(profile: Profile) -> str:
    return detect_device_type() if profile.device == "auto" else profile.device


def read_library_versions() -> dict[str, list[str]]:
    """Return the locked and the installed version of each transitive runtime dependency.

    Development tools are excluded, so that a new linter retrains nothing.
    """
    packages = tomllib.loads((ROOT / "uv.lock").read_text(encoding="utf-8"))["package"]
    (project,) = (package for package in packages if package["name"] == "ffs-mmdet")
    versions: dict[str, list[str]] = {}
    pending = list(project["dependencies"])
    while pending:
        if (name := pending.pop()["name"]) in versions:
            continue
        locked = [package for package in packages if package["name"] == name]
        versions[name] = [package["version"] for package in locked]
        versions[name] += [installed.version for installed in metadata.distributions(name=name)][:1]
        for package in locked:
            pending += package.get("dependencies", ())
            for extra in package.get("optional-dependencies", {}).values():
                pending += extra
    return dict(sorted(versions.items()))


def describe_environment(profile: Profile) -> dict[str, object]:
    """Return the part of every training hash that does not depend on the run."""
    return {
        "device": resolve_device_type(profile),
        "python": "{}.{}".format(*sys.version_info),
        "libraries": read_library_versions(),
    }


def get_external_files_list(profile: Profile) -> Path:
    """Return the file in which `plan` lists users' modules and weight files that it hashed."""
    return profile.work / "external_files.json"


def write_environment(profile: Profile) -> None:
    """Write a file that changes whenever `plan` must rerun for a cause that DVC cannot see."""
    list_file = get_external_files_list(profile)
    paths = map(Path, json.loads(list_file.read_bytes()) if list_file.exists() else ())
    stats = {
        str(path): (path.stat().st_size, path.stat().st_mtime_ns) for path in paths if path.exists()
    }
    content = {**describe_environment(profile), "encoder": get_encoder_directory(), "files": stats}
    write_json(profile.work / "environment.json", content)


def get_encoder_directory() -> str | None:
    """Return the directory that replaces the verifier's default encoder, if one is set."""
    return os.environ.get("FFS_ENCODER") or None
