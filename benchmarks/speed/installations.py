"""Our working tree and the released version, each installed beside this environment's libraries."""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub.constants import HF_HOME

from benchmarks.profile import ROOT

RELEASE = "f2984bf"


@dataclass(frozen=True)
class Installation:
    checkout: Path
    packages: Path

    def run_command(self, *command: str | Path, directory: Path) -> None:
        """Run a program of this environment in `directory`, with an empty cache of the user."""
        programs = Path(sys.executable).parent
        environment = {
            **os.environ,
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(self.packages),
            "HF_HOME": HF_HOME,
            "XDG_CACHE_HOME": str(directory / ".cache"),
        }
        process = subprocess.run(
            command, cwd=directory, env=environment, capture_output=True, text=True, check=False
        )
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{process.stdout[-2000:]}{process.stderr}")

    def time_command(self, *command: str | Path, inputs: Path | None = None) -> float:
        """Return the seconds of `command` in a new directory, which is a copy of `inputs`."""
        with TemporaryDirectory() as directory:
            if inputs:
                shutil.copytree(inputs, directory, dirs_exist_ok=True)
            start = time.perf_counter()
            self.run_command(*command, directory=Path(directory))
            return time.perf_counter() - start


def install_version(directory: Path, commit: str | None) -> Installation:
    """Install `commit`, or for None the tracked files of the working tree."""
    checkout, packages = directory / "checkout", directory / "packages"
    if commit is None:
        # This prints nothing if the working tree is clean.
        snapshot = subprocess.check_output(["git", "stash", "create"], cwd=ROOT, text=True)
        commit = snapshot.strip() or "HEAD"
    commit = subprocess.check_output(["git", "rev-parse", commit], cwd=ROOT, text=True).strip()
    subprocess.run(["git", "clone", "--quiet", "--shared", ROOT, checkout], check=True)
    subprocess.run(["git", "checkout", "--quiet", commit], cwd=checkout, check=True)
    options = ["--quiet", "--no-deps", "--compile-bytecode", "--python", sys.executable]
    uv = ROOT / ".tools/bin/uv"
    subprocess.run([uv, "pip", "install", *options, "--target", packages, checkout], check=True)
    return Installation(checkout, packages)
