"""The commands of `benchmarks/stage` and their arguments.

A command's module is imported only when it runs, so `--help` is quick and has no side effects.
"""

import argparse
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import NamedTuple, TypedDict

from benchmarks.profile import TABLES, Profile


class ArgumentOptions(TypedDict, total=False):
    """Keyword arguments of `ArgumentParser.add_argument`."""

    action: str
    choices: Sequence[str]
    default: int | None
    dest: str
    help: str
    metavar: str
    nargs: str
    type: Callable[[str], int]


class Command(NamedTuple):
    function: str  # MODULE:FUNCTION below `benchmarks`, called with the profile and the arguments
    summary: str
    arguments: Mapping[str, ArgumentOptions] = {}
    needs_gpu: bool = True  # if False, its Slurm job requests none

    @property
    def module(self) -> str:
        return f"benchmarks.{self.function.partition(':')[0]}"


def _build_integer_parser(minimum: int) -> Callable[[str], int]:
    def parse_integer(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be an integer >= {minimum}, got {text!r}")
        return int(text)

    return parse_integer


def _build_count_option(
    description: str, minimum: int, default: int | None = None
) -> ArgumentOptions:
    parse_integer = _build_integer_parser(minimum)
    return ArgumentOptions(type=parse_integer, default=default, metavar="N", help=description)


_TARGETS = {
    "targets": ArgumentOptions(nargs="*", metavar="TARGET", help="such as table1; default: all")
}
_RUN_PATTERNS = {
    "--runs": ArgumentOptions(
        action="append",
        dest="run_patterns",
        metavar="GLOB",
        help="only runs whose METHOD.SETUP[.VARIANT] matches, such as 'ffs.*'; repeatable",
    )
}
COMMANDS = {
    "check": Command(
        "preflight:check_inputs",
        "list missing datasets and weights, and compare image counts with the paper's",
        {
            **_TARGETS,
            "--offline": ArgumentOptions(
                action="store_true", help="do not download uncached weights"
            ),
        },
    ),
    "rehearse": Command(
        "rehearsal:rehearse_pipeline",
        "run training, detection and the tables for a few steps, on the data that is present",
        {
            **_TARGETS,
            **_RUN_PATTERNS,
            "--ranks": _build_count_option("default: one per GPU, or 2 on a CPU", 1),
            "--steps": _build_count_option("per training, half regularized; default: 4", 2, 4),
            "--images": _build_count_option("per dataset; default: 32", 1, 32),
            "--image-size": _build_count_option(
                "longest side in pixels; default: the config's", 64
            ),
        },
    ),
    "estimate": Command("estimate:print_estimate", "list runs with their GPU hours", _TARGETS),
    "parallel": Command(
        "parallel:run_in_parallel",
        "train and evaluate runs in several local processes, before `dvc repro`",
        {**_TARGETS, **_RUN_PATTERNS, "--jobs": _build_count_option("default: 2", 1, 2)},
    ),
    "slurm": Command(
        "slurm:submit_jobs",
        "submit stages as Slurm jobs; other options, written --name=value, go to sbatch",
        {
            **_TARGETS,
            "--dry-run": ArgumentOptions(
                action="store_true", help="plan, and print the sbatch commands"
            ),
        },
    ),
    "publish": Command("publishing:publish_results", "archive every run's scores, then rebuild"),
    "rebuild": Command(
        "publishing:rebuild_tables", "rebuild the tables from the archive of scores"
    ),
    "fingerprint-data": Command(
        "runs.manifest:write_data_manifest", "fingerprint a setup's datasets", {"setup": {}}
    ),
    "fingerprint-method": Command(
        "runs.manifest:write_method_manifest", "fingerprint one of own_methods", {"name": {}}
    ),
    "record-environment": Command(
        "runs.environment:write_environment", "record library versions and the device type"
    ),
    "preflight": Command(
        "preflight:check_dvc_targets", "`check` for the targets of the calling `dvc repro`"
    ),
    "plan": Command("runs.plan:write_plans", "write each run's resolved config and hashes"),
    "run": Command(
        "runs.stage:execute_run",
        "train a planned run and write its detections",
        {
            "name": ArgumentOptions(help="TARGET/METHOD.SETUP[.VARIANT]"),
            "seed": ArgumentOptions(type=int),
        },
    ),
    "write-table": Command(
        "tables.results:write_results",
        "write a table of metrics",
        {"target": ArgumentOptions(choices=TABLES)},
        needs_gpu=False,
    ),
    "time-training": Command("tables.timing:write_timing", "measure training times"),
    "time-scores": Command("tables.score_times:write_score_times", "measure each score's time"),
    "write-leaderboard": Command(
        "tables.leaderboard:write_leaderboard", "write the leaderboard", needs_gpu=False
    ),
    "write-score-tuning": Command(
        "tables.score_tuning:write_score_tuning", "write each score's trials", needs_gpu=False
    ),
    "draw-galleries": Command(
        "figures.galleries:draw_galleries", "draw the leaderboard's galleries", needs_gpu=False
    ),
    "write-differences": Command(
        "tables.differences:write_differences", "write paired differences", needs_gpu=False
    ),
    "write-checks": Command(
        "tables.checks:write_checks", "write each method's diagnostics", needs_gpu=False
    ),
    "write-monitor": Command(
        "monitor.plots:write_monitor", "write the Situation Monitor's tables", needs_gpu=False
    ),
    "draw-grad-cam": Command(
        "monitor.grad_cam:draw_grad_cam", "draw the Situation Monitor's Grad-CAM"
    ),
    "write-report": Command(
        "tables.report:write_report", "write a verdict on each claim of the paper", needs_gpu=False
    ),
    "draw-sweeps": Command(
        "figures.sweeps:draw_sweeps",
        "draw a parameter sweep",
        {"target": ArgumentOptions(choices=("figure3", "figure5"))},
        needs_gpu=False,
    ),
    "draw-likelihoods": Command("figures.features:draw_likelihoods", "draw Figure 1"),
    "draw-projection": Command("figures.features:draw_projection", "draw Figure 6"),
    "draw-detections": Command(
        "figures.detections:draw_detections",
        "draw boxes on outlier images",
        {"target": ArgumentOptions(choices=("figure4", "figure7", "figure8"))},
        needs_gpu=False,
    ),
}


def parse_arguments(argv: Sequence[str]) -> tuple[str, dict[str, object]]:
    """Return the command's name and keyword arguments. Exits on `--help` and on bad arguments."""
    parser = argparse.ArgumentParser("stage", description="Run a stage of this directory's profile")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(
            name, help=command.summary, description=command.summary, allow_abbrev=False
        )
        for argument, keywords in command.arguments.items():
            subparser.add_argument(argument, **keywords)
    namespace, unparsed = parser.parse_known_args(argv)
    arguments = vars(namespace)
    name = arguments.pop("command")
    if name == "slurm":
        arguments["targets"] += [word for word in unparsed if not word.startswith("-")]
        arguments["sbatch_options"] = [word for word in unparsed if word.startswith("-")]
    elif unparsed:
        subparsers.choices[name].error(f"unrecognized arguments: {' '.join(unparsed)}")
    return name, arguments


def call_command(profile: Profile, name: str, arguments: dict[str, object]) -> None:
    command = COMMANDS[name]
    function = getattr(import_module(command.module), command.function.partition(":")[2])
    function(profile, **arguments)


def run_command(profile: Profile, *argv: str) -> None:
    """Run a command line in this process."""
    call_command(profile, *parse_arguments(argv))
