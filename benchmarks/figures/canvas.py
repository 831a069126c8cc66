"""Creating and saving figures."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.profile import Profile
from benchmarks.runs.result import RunResult
from benchmarks.tables.measurements import Failure
from benchmarks.tables.render import to_rounded_json
from ffs_mmdet.utils.files import write_json

_MIN_WIDTH_INCHES = 7


def create_figure(
    row_count: int, column_count: int, panel_inches: tuple[float, float]
) -> tuple[Figure, np.ndarray]:
    """Return a figure and its 2-D array of axes, which has at least one element."""
    row_count, column_count = max(row_count, 1), max(column_count, 1)
    width = max(column_count * panel_inches[0], _MIN_WIDTH_INCHES)
    figure = Figure((width, row_count * panel_inches[1] + 0.5), layout="constrained")
    return figure, figure.subplots(row_count, column_count, squeeze=False)


def list_first_seed_results(
    profile: Profile, target: str, *, with_user_runs: bool = False
) -> list[RunResult]:
    runs = profile.get_runs(target, with_user_runs=with_user_runs)
    return [RunResult(profile, run, profile.seeds[0]) for run in runs]


def draw_placeholder(axis: Axes, error: str) -> None:
    axis.set(xticks=[], yticks=[])
    axis.text(0.5, 0.5, Failure(error).status, ha="center", transform=axis.transAxes, color="gray")


def save_figure(profile: Profile, target: str, figure: Figure, title: str, data: object) -> None:
    """Write the figure as PNG, and `data`, the numbers behind it, as JSON."""
    caveat = "" if profile.real_setups else ", generated shapes"
    number = f"Figure {target.removeprefix('figure')}: " if target.startswith("figure") else ""
    figure.suptitle(f"{number}{title} ({profile.profile}{caveat})")
    write_json(profile.results / f"{target}.json", to_rounded_json(data))
    figure.savefig(profile.results / f"{target}.png", dpi=100, metadata={"Software": None})
