"""Diagnostics of each method: its fit, its outliers, and its effect on the energies."""

import statistics
from contextlib import suppress

import numpy as np

from benchmarks.profile import Profile
from benchmarks.runs.result import RunResult, list_seed_results
from benchmarks.tables.render import describe_set_caveats, describe_tuning_split, write_table
from ffs_mmdet.evaluation.protocols import ScoredSet
from ffs_mmdet.utils.errors import NothingToScoreError

_HEADERS = {
    "training_likelihood": "Log-likelihood: training",
    "inlier_likelihood": "unseen inliers",
    "background_likelihood": "background",
    "synthetic_likelihood": "synthetic",
    "synthetic_in_tail": "Synthetic in the inliers' last 5% (%)",
    "inlier_energy": "Energy: inlier boxes",
    "outlier_energy": "real outlier boxes",
    "synthetic_energy": "synthetic outliers",
}


def write_checks(profile: Profile) -> None:
    rows, cells, all_results = [], [], []
    for run in profile.get_runs("checks"):
        results = [result for result in list_seed_results(profile, run) if not result.error]
        all_results += results
        seeds = list(map(_collect_diagnostics, results))
        means = {
            name: statistics.mean(values[name] for values in seeds)
            for name in _HEADERS
            if seeds and all(name in values for values in seeds)
        }
        slopes = [values["phi_slope"] for values in seeds if "phi_slope" in values]
        rows.append({"run": run.name, "seeds": len(seeds), **means, "phi_slopes": slopes})
        row_cells = {"Method": run.label, "Seeds": str(len(seeds))}
        for name, header in _HEADERS.items():
            row_cells[header] = f"{means[name]:.1f}" if name in means else "-"
        row_cells["Phi's slope, by seed"] = ", ".join(f"{slope:+.2f}" for slope in slopes) or "-"
        cells.append(row_cells)
    write_table(
        profile,
        "checks",
        title="What each method does to features and energies",
        cells=cells,
        notes=[
            "Measured: medians, as the mean over seeds. Training is the mean of the last steps.",
            "A log-likelihood is under the method's own model, so rows cannot be compared.",
            *describe_set_caveats(all_results, set_count=1),
            *describe_tuning_split(all_results),
        ],
        data={"rows": rows},
    )


def _collect_diagnostics(result: RunResult) -> dict[str, float]:
    diagnostics = dict(result.record.get("probe", {}))
    if "flow_nll" in result.record["training"]:
        diagnostics["training_likelihood"] = -result.record["training"]["flow_nll"]
    files = {"inlier": result.detections.inliers, "outlier": result.detections.outliers[0]}
    with suppress(NothingToScoreError):
        for seed, (role, file) in enumerate(files.items()):
            samples = ScoredSet(file, None, seed).select_box_scores(result.thresholds.confidence)
            diagnostics[f"{role}_energy"] = float(np.median(samples.scores))
    return diagnostics
