"""Process-wide settings, each in a subprocess."""

import platform
import subprocess
import sys

import pytest
import torch

EXITING_SCRIPT = """
import atexit, sys
from ffs_mmdet.tools.process import exit_without_teardown
atexit.register(print, "handler", file=sys.stderr)
with exit_without_teardown():
    print("result")
    sys.exit({code!r})
"""
ALLOCATOR_SCRIPT = """
import resource
from ffs_mmdet.tools.process import keep_freed_memory
keep_freed_memory({speedups!r})
b"x" * 2**26
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
b"y" * 2**26
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


def run_script(script):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("code", "exit_code", "stderr"),
    [(None, 0, "handler\n"), (3, 3, "handler\n"), ("error", 1, "error\nhandler\n")],
)
def test_fast_exit_keeps_output_and_exit_code(code, exit_code, stderr):
    process = run_script(EXITING_SCRIPT.format(code=code))
    assert (process.returncode, process.stdout, process.stderr) == (exit_code, "result\n", stderr)


@pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or torch.cuda.is_available(), reason="needs glibc and no GPU"
)
def test_keeping_freed_memory_avoids_page_faults_unless_disabled():
    enabled_faults, disabled_faults = (
        int(run_script(ALLOCATOR_SCRIPT.format(speedups=speedups)).stdout)
        for speedups in (None, {"keep_freed_memory": False})
    )
    assert 4 * enabled_faults < disabled_faults
