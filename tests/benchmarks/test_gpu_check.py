"""The report of `make check-gpu`, and the verdict of `make bench`."""

import subprocess
import sys

import pytest

from benchmarks import gpu_check
from benchmarks.profile import ROOT
from benchmarks.speed.results import read_rows

BENCHMARK = """
def test_row(record):
    record("slow step", 2.0, 1.0, 3.0, unit="s", peer_name="stock")
"""


@pytest.mark.parametrize(("options", "exit_code"), [([], 1), (["--allow-missed-targets"], 0)])
def test_missed_target_fails_the_benchmark_and_is_saved(options, exit_code, tmp_path):
    (tmp_path / "test_benchmark.py").write_text(BENCHMARK)
    command = [sys.executable, "-m", "pytest", "-p", "benchmarks.speed.conftest", tmp_path]
    command += [f"--speed-results={tmp_path / 'speed.json'}", *options]
    assert subprocess.run(command, cwd=ROOT, check=False).returncode == exit_code
    (failure,) = gpu_check.check_speed_rows(read_rows(tmp_path / "speed.json"))
    assert (failure.name, failure.details) == ("slow step", "slower than stock: 0.5")


def test_report_names_a_failure_with_its_cause(tmp_path):
    (tmp_path / "test_two.py").write_text("def test_good(): pass\ndef test_bad(): 1 / 0\n")
    report = gpu_check.format_report(gpu_check.run_pytest([str(tmp_path)]), [], 1)
    assert report.startswith("# GPU check: FAILED\n\n1 passed and 1 failed")
    assert "ZeroDivisionError" in report.partition("## test_bad")[2]


def test_crash_of_pytest_is_a_failure(tmp_path):
    (tmp_path / "test_abort.py").write_text("import os\ndef test_abort(): os._exit(3)\n")
    (result,) = gpu_check.run_pytest([str(tmp_path)])
    assert (result.status, result.details) == ("FAILED", "exit code 3")
