"""The tables of FPR95, AUROC and mAP."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from benchmarks.profile import TUNING, Profile, Run
from benchmarks.runs.result import NOT_RUN, RunResult, list_seed_results
from benchmarks.tables.measurements import (
    Failure,
    SeedMetrics,
    compute_mean_and_deviation,
    drop_failures,
    evaluate_run,
)
from benchmarks.tables.published import PublishedRow, map_paper_run, read_published_table
from benchmarks.tables.render import (
    SECTION,
    Cells,
    describe_set_caveats,
    describe_tuning_split,
    extract_constant_columns,
    write_table,
)
from ffs_mmdet.evaluation.summary import format_metric
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import write_json

# The JSON file also has AP50, and the recipe, which a label shows unless it is the default.
_METRIC_HEADERS = {"fpr95": "FPR95", "auroc": "AUROC", "map": "mAP"}
_METRIC_NAMES = (*_METRIC_HEADERS, "ap50")
_SHOWN_SETTINGS = ("backbone", "schedule", "weight", "protocol")
_LEGEND = (
    "Measured, in percent: mean ± standard deviation over seeds or, for one seed, the value with "
    "its 95% bootstrap interval over images.",
    "A schedule is iterations x images, and where the regularizer starts.",
    "The weight is that of the method's own loss.",
)
_PUBLISHED_NOTE = "The last column is the paper's FPR95 / AUROC / mAP, on the setup that it names."


@dataclass(frozen=True)
class _Row:
    """One run on one outlier set."""

    run: Run
    results: Sequence[RunResult]  # empty if the profile does not contain the run
    set_index: int
    published: PublishedRow | None
    uses_energy_threshold: bool

    @property
    def protocol(self) -> str:
        return self.published.get("protocol", "A") if self.published else "A"

    @cached_property
    def seeds(self) -> dict[str, SeedMetrics | Failure]:
        seeds = {}
        for result in self.results:
            source = find_energy_result(result) if self.uses_energy_threshold else None
            seeds[str(result.seed)] = evaluate_run(
                result, self.set_index, protocol=self.protocol, threshold_source=source
            )
        return seeds

    @property
    def successful_seeds(self) -> list[SeedMetrics]:
        return drop_failures(self.seeds.values())

    @cached_property
    def statistics(self) -> dict[str, tuple[float, float]]:
        """Each metric's mean and standard deviation; empty if no seed succeeded."""
        seeds = self.successful_seeds
        return {name: compute_mean_and_deviation(seeds, name) for name in _METRIC_NAMES if seeds}

    @property
    def means(self) -> dict[str, float]:
        return {name: mean for name, (mean, _) in self.statistics.items()}

    @property
    def settings(self) -> dict[str, str]:
        if not self.results:
            return {"protocol": self.protocol, "inliers": "", "outliers": ""}
        plan, seeds = self.results[0].plan, self.successful_seeds
        return {
            **{name: str(value) for name, value in plan["description"].items()},
            "protocol": self.protocol,
            "inliers": plan["test"]["inliers"],
            "outliers": seeds[0]["outliers"] if seeds else plan["test"]["outliers"][self.set_index],
        }

    @property
    def published_values(self) -> dict[str, float | None]:
        if not self.published:
            return {}
        return {
            "fpr95": self.published["fpr95"][self.set_index],
            "auroc": self.published["auroc"][self.set_index],
            "map": self.published.get("map"),
        }

    def to_dict(self) -> dict[str, object]:
        published_run = {"run": self.published["run"]} if self.published else {}
        return {
            "run": self.run.name,
            "label": self.run.label,
            **self.settings,
            "outlier_set": self.set_index,
            "real_data": any(self.run.setup in seed.profile.real_setups for seed in self.results),
            "mean": self.means,
            "spread": {name: deviation for name, (_, deviation) in self.statistics.items()},
            "published": {**published_run, **self.published_values},
            "seeds": self.seeds,
        }


def write_results(profile: Profile, target: str) -> None:
    rows, table = _list_rows(profile, target), read_published_table(target)
    shows_published = target != "headline" and bool(table["rows"])
    cells, notes = extract_constant_columns(
        [
            _format_row(row, shows_published)
            for row in sorted(rows, key=lambda row: not row.results)
        ],
        [*map(str.title, _SHOWN_SETTINGS), "Seeds"],
    )
    notes += [*_LEGEND, *([_PUBLISHED_NOTE] if shows_published else [])]
    notes += filter(None, [table.get("note")])
    caveats = (
        note for row in rows for note in describe_set_caveats(row.results, row.set_index + 1)
    )
    notes += dict.fromkeys(caveats)
    notes += describe_tuning_split(result for row in rows for result in row.results)
    write_table(
        profile,
        target,
        title=table["title"],
        cells=cells,
        notes=notes,
        data={"rows": [row.to_dict() for row in rows]},
    )
    if target == "headline":
        write_json(profile.work / "metrics.json", _collect_means(rows))


def _collect_means(rows: Sequence[_Row]) -> dict[str, dict[str, dict[str, float]]]:
    """By outlier set, under the method's name for its first run, and the run's name for others."""
    first_runs = {row.run.method: row.run for row in reversed(rows)}
    means: dict[str, dict[str, dict[str, float]]] = {}
    for row in filter(lambda row: row.means, rows):
        name = row.run.method if row.run == first_runs[row.run.method] else row.run.name
        means.setdefault(name, {})[row.settings["outliers"]] = row.means
    return means


def _list_rows(profile: Profile, target: str) -> list[_Row]:
    """Return the paper's rows, then the profile's other runs, then users' methods."""
    published_rows = read_published_table(target)["rows"]
    pairs: list[tuple[Run, PublishedRow | None]] = [
        (map_paper_run(profile, target, row["run"]), row) for row in published_rows
    ]
    published_runs = {run for run, _ in pairs}
    runs = profile.get_runs(target, with_user_runs=target != TUNING)
    pairs += [(run, None) for run in runs if run not in published_runs]
    if target == "table_m":
        # By block count, with the runs that have no variant last.
        pairs.sort(key=lambda pair: (not pair[0].variant, len(pair[0].variant), pair[0].variant))
    max_set_count = max((len(row["fpr95"]) for row in published_rows), default=None)
    rows = []
    for run, published in pairs:
        results = list_seed_results(profile, run)
        set_indices = range(len(results[0].plan["test"]["outliers"]) if results else 1)
        for set_index in set_indices[: len(published["fpr95"]) if published else max_set_count]:
            rows.append(_Row(run, results, set_index, published, target == "fair"))
    return rows


def find_energy_result(result: RunResult) -> RunResult:
    """Return the result of Energy in `fair` with the same setup and seed."""
    for run in result.profile.get_runs("fair"):
        if (run.method, run.setup) == ("energy", result.run.setup):
            return RunResult(result.profile, run, result.seed)
    raise InputError(
        f"params.yaml: `fair` needs Energy on {result.run.setup}, for its confidence threshold"
    )


def _format_row(row: _Row, shows_published: bool) -> Cells:
    cells = {SECTION: f"In the paper, but {NOT_RUN}", "Method": row.run.label}
    if row.results:
        cells[SECTION] = f"{row.settings['inliers']} against {row.settings['outliers']}"
        cells |= {name.title(): row.settings[name] or "-" for name in _SHOWN_SETTINGS}
        cells |= _format_measurements(row)
    if shows_published and row.published:
        texts = (
            "-" if value is None else f"{value:.2f}" for value in row.published_values.values()
        )
        cells["Published"] = f"{' / '.join(texts)}, {row.published['run'].split('.')[1]}"
    return cells


def _format_measurements(row: _Row) -> Cells:
    seeds = row.successful_seeds
    statuses = sorted({seed.status for seed in row.seeds.values() if isinstance(seed, Failure)})
    cells = {"Seeds": str(len(seeds))}
    if statuses:
        cells["Seeds"] += f" of {len(row.seeds)} ({', '.join(statuses)})"
    for name, header in _METRIC_HEADERS.items():
        if len(seeds) > 1:
            text = "{:.1f} ± {:.1f}".format(*row.statistics[name])
        else:
            text = format_metric(seeds[0], name) if seeds else statuses[0]
        cells[header] = text
    return cells
