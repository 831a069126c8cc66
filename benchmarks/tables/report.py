"""A verdict on each claim of the paper."""

import json
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple, NotRequired, TypedDict

from benchmarks.profile import Profile
from benchmarks.tables.measurements import compute_t_interval
from benchmarks.tables.published import map_paper_run, read_published_table
from benchmarks.tables.render import write_table

REPRODUCED, NOT_REPRODUCED, NOT_TESTED = "reproduced", "not reproduced", "not tested"
MIN_SEEDS = 3
_INCOMPLETE = "some runs are missing"
_LOWER_IS_BETTER = ("fpr95", "hours")


class Claim(NamedTuple):
    """`method` is better than each of `baselines`, or at most `margin` worse."""

    text: str
    target: str
    metric: str
    method: str
    baselines: Sequence[str] = ()  # if empty, all other published rows of the method's dataset
    outlier_set: int = 0
    margin: float = 0.0


class StoredRow(TypedDict):
    """The keys that a verdict reads from a row of a table's JSON file."""

    run: str
    label: str
    real_data: bool
    seeds: dict[str, dict[str, float]]  # a failed seed has the key "problem" and no metrics
    outlier_set: NotRequired[int]
    fingerprint: NotRequired[str]


class _Comparison(NamedTuple):
    """A method against one baseline, where higher is better. The closest baseline sorts first."""

    lower_bound: float  # infinite with too few seeds, so that it rejects no claim
    mean_difference: float
    evidence: str


_FFS, _VOS, _PLUS, _ENERGY = (f"{m}.regnetx_voc" for m in ("ffs", "vos", "vos_plus", "energy"))
_BDD, _VIS = "ffs.regnetx_bdd", "ffs.regnetx_ytvis"
# fmt: off
CLAIMS = (
    Claim("FFS has the lowest FPR95 on VOC against COCO", "table1", "fpr95", _FFS),
    Claim("FFS has the highest AUROC on VOC against COCO", "table1", "auroc", _FFS),
    Claim("FFS has the lowest FPR95 against Open Images", "table1", "fpr95", _FFS, (), 1),
    Claim("FFS has the highest AUROC against Open Images", "table1", "auroc", _FFS, (), 1),
    Claim("FFS has the lowest FPR95 on BDD100K", "table2", "fpr95", _BDD),
    Claim("FFS has the highest AUROC on BDD100K", "table2", "auroc", _BDD),
    Claim("FFS has the highest mAP on BDD100K", "table2", "map", _BDD),
    Claim("FFS has the highest AUROC on YouTube-VIS", "table2", "auroc", _VIS),
    Claim("With ResNet-50, FFS beats VOS", "table3", "fpr95", "ffs.r50_voc"),
    Claim("With ResNet-50, FFS beats STUD", "table3", "fpr95", "ffs.r50_ytvis"),
    Claim("VOS+ beats VOS", "table4", "fpr95", _PLUS, [_VOS]),
    Claim("FFS beats VOS+", "table4", "fpr95", _FFS, [_PLUS]),
    Claim("FFS keeps the detector's mAP, within 0.5", "table4", "map", _FFS, [_ENERGY], 0, 0.5),
    Claim("Glow is the best flow", "table5", "fpr95", f"{_FFS}.flow_glow"),
    Claim("BCE is the best outlier loss", "table6", "fpr95", f"{_FFS}.loss_bce"),
    Claim("Projection is best at s 4, tau 0.5", "table7", "fpr95", f"{_FFS}.projection_4x0.5"),
    Claim(
        "Rejection sampling beats projection sampling", "table7", "fpr95", _FFS,
        [f"{_FFS}.projection_4x0.5"],
    ),
    Claim(
        "Two flow blocks are best", "table_m", "fpr95", f"{_FFS}.blocks_2",
        [f"{_FFS}.blocks_1", f"{_FFS}.blocks_4"],
    ),
    Claim("FFS trains faster than VOS as published", "timing", "hours", _FFS, [f"{_VOS}.literal"]),
    Claim("FFS trains faster than STUD", "timing", "hours", _BDD, ["stud.regnetx_bdd"]),
)
# fmt: on


def write_report(profile: Profile) -> None:
    verdicts = []
    for claim in CLAIMS:
        rows = json.loads((profile.results / f"{claim.target}.json").read_bytes())["rows"]
        method = _find_row(profile, claim, rows, claim.method)
        baselines = [_find_row(profile, claim, rows, name) for name in _list_baselines(claim)]
        verdict, evidence = evaluate_claim(claim, method, baselines)
        verdicts.append(
            {"claim": claim.text, "table": claim.target, "verdict": verdict, "evidence": evidence}
        )
    write_table(
        profile,
        "report",
        title="The paper's claims",
        cells=[{key.title(): text for key, text in verdict.items()} for verdict in verdicts],
        notes=[
            f"A verdict needs real data and {MIN_SEEDS} seeds. A claim is reproduced if, paired by "
            "seed, the one-sided 95% t-bound of the improvement over each baseline is above zero.",
            "It is not reproduced once that fails for one baseline, which does not make it false.",
            "A verdict holds for the detector and data of its table's rows alone.",
        ],
        data={"claims": verdicts},
    )


def evaluate_claim(
    claim: Claim, method: StoredRow | None, baselines: Sequence[StoredRow | None]
) -> tuple[str, str]:
    """Return the verdict and its evidence."""
    measured = [row for row in baselines if row and _get_values_by_seed(row, claim.metric)]
    if not (method and _get_values_by_seed(method, claim.metric) and measured):
        return NOT_TESTED, _INCOMPLETE
    if not all(row["real_data"] for row in (method, *measured)):
        return NOT_TESTED, "generated data"
    if len({row.get("fingerprint") for row in (method, *measured)}) > 1:
        return NOT_TESTED, "timed on different hardware"
    comparisons = [_compare_rows(claim.metric, method, baseline) for baseline in measured]
    closest = min(comparisons)
    # One baseline suffices to reject a claim, even if the others are missing.
    if closest.lower_bound <= -claim.margin:
        return NOT_REPRODUCED, closest.evidence
    if len(measured) < len(baselines):
        return NOT_TESTED, _INCOMPLETE
    unbounded = [comparison for comparison in comparisons if comparison.lower_bound == math.inf]
    return (NOT_TESTED, min(unbounded).evidence) if unbounded else (REPRODUCED, closest.evidence)


def _compare_rows(metric: str, method: StoredRow, baseline: StoredRow) -> _Comparison:
    sign = -1 if metric in _LOWER_IS_BETTER else 1
    baseline_values = _get_values_by_seed(baseline, metric)
    differences = [
        sign * (value - baseline_values[seed])
        for seed, value in _get_values_by_seed(method, metric).items()
        if seed in baseline_values
    ]
    if not differences:
        return _Comparison(math.inf, -math.inf, _INCOMPLETE)
    mean_difference = statistics.mean(differences)
    text = f"improvement in {metric} over {baseline['label']}: {mean_difference:+.2f}"
    if len(differences) < MIN_SEEDS:
        evidence = f"{text}, on {len(differences)} of the {MIN_SEEDS} seeds needed"
        return _Comparison(math.inf, mean_difference, evidence)
    lower_bound, _ = compute_t_interval(differences, alternative="greater")
    return _Comparison(lower_bound, mean_difference, f"{text}, at least {lower_bound:+.2f}")


def _list_baselines(claim: Claim) -> Sequence[str]:
    def get_dataset(run_name: str) -> str:
        return run_name.split(".")[1].partition("_")[2]

    if claim.baselines:
        return claim.baselines
    names = [row["run"] for row in read_published_table(claim.target)["rows"]]
    dataset = get_dataset(claim.method)
    return [name for name in names if name != claim.method and get_dataset(name) == dataset]


def _find_row(
    profile: Profile, claim: Claim, rows: Sequence[StoredRow], paper_run_name: str
) -> StoredRow | None:
    key = (map_paper_run(profile, claim.target, paper_run_name).name, claim.outlier_set)
    return next((row for row in rows if (row["run"], row.get("outlier_set", 0)) == key), None)


def _get_values_by_seed(row: StoredRow, metric: str) -> dict[str, float]:
    seeds = row["seeds"]
    return {seed: values[metric] for seed, values in seeds.items() if "problem" not in values}
