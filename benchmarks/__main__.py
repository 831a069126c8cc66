"""`benchmarks/stage COMMAND ...`, on the profile in the working directory."""

import os
import sys
import warnings
from pathlib import Path

from benchmarks.commands import call_command, parse_arguments
from benchmarks.profile import load_profile
from ffs_mmdet.tools.process import (
    defer_unused_imports,
    exit_on_input_error,
    exit_without_teardown,
    keep_freed_memory,
)

if __name__ == "__main__":
    command, arguments = parse_arguments(sys.argv[1:])
    warnings.simplefilter("ignore")
    defer_unused_imports()
    if command != "run":  # A training applies the setting of its config.
        keep_freed_memory()
    with exit_without_teardown(), exit_on_input_error():
        call_command(load_profile(Path(os.environ.get("FFS_PIPELINE", "."))), command, arguments)
