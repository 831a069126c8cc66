"""`make check-gpu`: the tests of the CUDA path and the speed rows, in one Markdown report."""

import argparse
import os
import platform
import subprocess
import sys
import time
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from xml.etree import ElementTree

import torch
from tabulate import tabulate

from benchmarks.hardware import describe_hardware
from benchmarks.profile import ROOT
from benchmarks.speed.results import SpeedRow, format_rows, read_rows
from ffs_mmdet.utils.files import write_atomically

TESTS = ("tests/gpu", "tests/acceleration/test_whole_batch.py")
SPEED_BENCHMARKS = ("benchmarks/speed/test_detector.py", "benchmarks/speed/test_training_loop.py")
_PACKAGES = ("ffs_mmdet", "torch", "torchvision", "mmdet", "mmengine", "numpy")
_MAX_TEST_PROCESSES = 6
_CPUS_PER_TEST_PROCESS = 2


class CheckResult(NamedTuple):
    name: str
    status: str  # "passed", "skipped" or "FAILED"
    seconds: float
    details: str = ""


def run_pytest(arguments: Sequence[str]) -> list[CheckResult]:
    """A result per test, and a failed one more if pytest itself ends abnormally."""
    with TemporaryDirectory() as temporary_directory:
        junit_file = Path(temporary_directory, "junit.xml")
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", f"--junitxml={junit_file}"]
        exit_code = subprocess.run([*command, *arguments], cwd=ROOT, check=False).returncode
        cases = ElementTree.parse(junit_file).iter("testcase") if junit_file.exists() else ()
        results = [_parse_test_case(case) for case in cases]
    if exit_code and all(result.status != "FAILED" for result in results):
        name = f"pytest {' '.join(arguments)}"
        results.append(CheckResult(name, "FAILED", 0, f"exit code {exit_code}"))
    return results


def _parse_test_case(case: ElementTree.Element) -> CheckResult:
    problems = [child for child in case if child.tag in ("failure", "error")]
    status = "FAILED" if problems else "passed" if case.find("skipped") is None else "skipped"
    details = "\n".join(problem.text or problem.get("message", "") for problem in problems)
    return CheckResult(case.attrib["name"], status, float(case.get("time", 0)), details)


def check_speed_rows(rows: Sequence[SpeedRow]) -> list[CheckResult]:
    """Targets depend on the card, so only a time that is worse than the peer's fails the check."""
    return [
        CheckResult(row["work"], "FAILED", 0, f"slower than {row['peer_name']}: {row['ratio']}")
        for row in rows
        if row["unit"] == "s" and row["ratio"] < 1 <= row["target"]
    ]


def format_report(results: Sequence[CheckResult], rows: Sequence[SpeedRow], seconds: float) -> str:
    failures = [result for result in results if result.status == "FAILED"]
    passed_count = sum(result.status == "passed" for result in results)
    environment = {
        **describe_hardware(),
        "platform": platform.platform(),
        "python": platform.python_version(),
        "cuda": torch.version.cuda,
        "cudnn": torch.backends.cudnn.version(),
        **{package: version(package) for package in _PACKAGES},
    }
    checks = [(result.name, result.status, f"{result.seconds:.1f}") for result in results]
    sections = [
        f"# GPU check: {'FAILED' if failures else 'passed'}",
        f"{passed_count} passed and {len(failures)} failed in {seconds:.0f} s.",
        tabulate(environment.items(), ["Environment", ""], "github", disable_numparse=True),
        f"## Speed\n\n{format_rows(rows)}",
        f"## Checks\n\n{tabulate(checks, ['Check', 'Status', 'Seconds'], 'github')}",
        *(f"## {failure.name}\n\n````\n{failure.details}\n````" for failure in failures),
    ]
    # The report is meant for a public bug tracker.
    text = "\n\n".join(sections).replace(f"{ROOT}/", "").replace(f"{Path.home()}/", "~/")
    return text + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "work_dirs/gpu-check.md")
    report_file = parser.parse_args().out.absolute()
    if not torch.cuda.is_available():
        sys.exit("error: torch finds no CUDA device; `make test` runs these checks on a CPU")
    start = time.monotonic()
    process_count = len(os.sched_getaffinity(0)) // _CPUS_PER_TEST_PROCESS
    results = run_pytest(
        [*TESTS, "--dist=loadgroup", f"-n={min(process_count, _MAX_TEST_PROCESSES)}"]
    )
    speed_file = report_file.with_suffix(".json")
    speed_file.unlink(missing_ok=True)
    options = [f"--speed-results={speed_file}", "--allow-missed-targets"]
    results += run_pytest([*SPEED_BENCHMARKS, *options])
    rows = read_rows(speed_file) if speed_file.exists() else []
    results += check_speed_rows(rows)
    with write_atomically(report_file) as temporary_path:
        report = format_report(results, rows, time.monotonic() - start)
        temporary_path.write_text(report, encoding="utf-8")
    print(f"The report is in {report_file}")
    sys.exit(any(result.status == "FAILED" for result in results))


if __name__ == "__main__":
    main()
