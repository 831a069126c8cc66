"""Plans: all that determines a run, so that DVC reruns it exactly when its plan changes."""

import copy
import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.commands import COMMANDS
from benchmarks.profile import (
    ROOT,
    SCORE_TUNING,
    TARGETS,
    TUNING_TARGETS,
    USER_TARGET,
    ConfigValues,
    Profile,
    Run,
)
from benchmarks.runs import environment, inputs
from benchmarks.runs.code_hash import find_source_files, hash_source_files, is_project_module
from benchmarks.runs.configs import (
    derive_prefix_config,
    describe_config,
    load_builtin_config,
    resolve_config,
)
from benchmarks.runs.records import EvaluationPlan, Plan, TrainingPlan
from benchmarks.runs.registries import list_config_modules, list_score_modules
from benchmarks.runs.tuning_sets import list_divided_sources
from benchmarks.runs.variants import get_value
from benchmarks.score_trials import list_trial_names, register_trials
from benchmarks.stages import read_report_stages
from ffs_mmdet.scores import SCORES
from ffs_mmdet.storage.literal_config import format_config
from ffs_mmdet.storage.mmdetection_config import get_method_score, has_frozen_encoder
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import compute_digest, write_json

# The parameters that tables and figures read besides their runs' plans.
_REPORT_PARAMETERS = (
    *("profile", "seeds", "processes", "timed_steps", "stands_for", "real_setups"),
    *("own_setups", "held_out", "tuning_sources"),
)


@register_trials()
def write_plans(profile: Profile) -> None:
    planner = _Planner(profile)
    for run in profile.all_runs:
        for seed in profile.get_seeds(run):
            write_json(profile.get_plan_file(run, seed), planner.plan_run(run, seed))
    for target in (*TARGETS, USER_TARGET):
        # DVC needs a target's directories even if it has no runs, and warns of empty ones.
        names = [run.name for run in profile.get_runs(target)]
        write_json(profile.work / "plans" / target / "runs.json", names)
        write_json(profile.work / "runs" / target / "target.json", target)
    for command in {stage.command[0] for stage in read_report_stages().values()}:
        key_file = profile.work / "plans" / "commands" / f"{command}.json"
        write_json(key_file, planner.hash_report_inputs(command))
    paths = sorted(str(path.absolute()) for path in planner.external_digests)
    write_json(environment.get_external_files_list(profile), paths)


class _Planner:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._environment_hash = _hash_json(environment.describe_environment(profile))
        # Of the hashed files that are no DVC dependency: users' modules and weights.
        self.external_digests: dict[Path, str] = {}
        self._code_hashes: dict[tuple[frozenset[str], bool], str] = {}

    def plan_run(self, run: Run, seed: int) -> Plan:
        profile = self._profile
        if run.setup not in (*profile.generated_setups, *profile.real_setups):
            raise InputError(
                f"params.yaml: {run}'s setup is not in generated_setups or real_setups"
            )
        config = resolve_config(profile, run, seed)
        evaluation, prefix = _plan_evaluation(profile, run, config), derive_prefix_config(config)
        entries = inputs.read_manifest_entries(profile, run)
        errors = [entry["error"] for entry in entries.values() if "error" in entry]
        score_names = _list_reported_scores(run, config, evaluation["scores"])
        return {
            "description": describe_config(config),
            "data_error": "\n".join(dict.fromkeys(errors)) or None,
            "device": environment.resolve_device_type(profile),
            "test": evaluation,
            "scores": score_names,
            "training": self._plan_training(config, entries),
            "trunk": self._plan_training(prefix, entries) if prefix else None,
            "detection_key": self._hash_detection(config, evaluation, score_names, entries),
            "outcome_key": self._hash_code(["benchmarks.runs.stage"]),
        }

    def hash_report_inputs(self, command: str) -> str:
        """Hash the code, parameters and published values of a table or figure command."""
        # The Situation Monitor counts the parameters of the full-size models in every profile.
        methods = ("dino", "dbea_dino") if command == "write-monitor" else ()
        models = [load_builtin_config(name, "r50_kitti").to_dict()["model"] for name in methods]
        code = self._hash_code([COMMANDS[command].module, *list_config_modules({"model": models})])
        parameters = [getattr(self._profile, name) for name in _REPORT_PARAMETERS]
        user_methods = list(self._profile.own_methods)
        published = compute_digest(ROOT / "benchmarks/tables/published.yaml")
        return _hash_json(
            [code, models, parameters, user_methods, published, self._environment_hash]
        )

    def _plan_training(self, config: ConfigValues, entries: inputs.ManifestEntries) -> TrainingPlan:
        hashed_config = copy.deepcopy(config)
        for key in ("inliers", "outliers"):
            del hashed_config["test_dataloader"]["dataset"][key]
        del hashed_config["test_evaluator"]
        modules = ["benchmarks.runs.training", *list_config_modules(hashed_config)]
        weight_names = [name for name in inputs.list_weight_names(config) if "://" not in name]
        # The control also trains on outliers.
        outlier_source = get_value(config, "model.regulariser.source")
        fingerprints = [
            entry.get("fingerprint")
            for request, entry in entries.items()
            if request.role == "train" or request.source == outlier_source
        ]
        parts = [
            repr(sorted(hashed_config.items())),
            self._hash_code(modules, training=True),
            [self._hash_external_file(Path(name).expanduser()) for name in weight_names],
            self._hash_encoder() if has_frozen_encoder(config["model"]) else [],
            fingerprints,
            self._profile.processes,
            self._environment_hash,
        ]
        return {"key": _hash_json(parts), "config": format_config(config)}

    def _hash_encoder(self) -> list[str]:
        """Hash the files that replace the default encoder, if any do."""
        directory = environment.get_encoder_directory()
        files = sorted(Path(directory).expanduser().glob("*")) if directory else []
        return list(map(self._hash_external_file, files))

    def _hash_detection(
        self,
        config: ConfigValues,
        evaluation: EvaluationPlan,
        score_names: Sequence[str],
        entries: inputs.ManifestEntries,
    ) -> str:
        modules = [
            "benchmarks.runs.detection",
            *list_config_modules(config["test_dataloader"]),
            *list_score_modules(score_names),
        ]
        parts = [
            evaluation,
            config["test_dataloader"],
            config["test_evaluator"],
            [entry.get("fingerprint") for (role, *_), entry in entries.items() if role != "train"],
            self._hash_code(modules),
            self._hash_encoder() if inputs.needs_encoder(score_names) else [],
        ]
        return _hash_json(parts)

    def _hash_code(self, modules: Iterable[str], *, training: bool = False) -> str:
        key = (frozenset(modules), training)
        if key not in self._code_hashes:
            files = find_source_files(key[0], training=training)
            for module, file in files.items():
                if not is_project_module(module):
                    self._hash_external_file(file)
            self._code_hashes[key] = hash_source_files(files)
        return self._code_hashes[key]

    def _hash_external_file(self, path: Path) -> str:
        if path not in self.external_digests:
            self.external_digests[path] = compute_digest(path) if path.is_file() else "missing"
        return self.external_digests[path]


def _plan_evaluation(profile: Profile, run: Run, config: ConfigValues) -> EvaluationPlan:
    dataset = config["test_dataloader"]["dataset"]
    outliers = inputs.select_outlier_sources(profile, run, config)
    tuning_sets = [None, *profile.tuning_sources, *profile.tuning_substitutes.values()]
    if not outliers or get_value(config, "model.regulariser.source") not in tuning_sets:
        raise InputError(f"params.yaml: {run} needs its outliers among the tuning_sources")
    score_names = profile.scores if inputs.is_on_leaderboard(profile, run) else []
    if run.target == SCORE_TUNING:
        names = map(SCORES.resolve_name, profile.scores)
        score_names = [trial for name in names for trial in list_trial_names(name)]
    if has_frozen_encoder(config["model"]):
        score_names = [name for name in score_names if "shortcuts" not in SCORES[name].needs]
    mixed = inputs.select_mixed_sources(profile, run)
    sources = [dataset["inliers"], *outliers, *mixed]
    return {
        "classes": dataset["classes"],
        "inliers": dataset["inliers"],
        "outliers": outliers,
        "mixed": mixed,
        "divided": [source for source in list_divided_sources(profile) if source in sources],
        "tuning": run.target in TUNING_TARGETS,
        "scores": list(map(SCORES.resolve_name, score_names)),
        "image_count": profile.rehearsal.image_count if profile.rehearsal else None,
    }


def _list_reported_scores(run: Run, config: ConfigValues, ranked_scores: list[str]) -> list[str]:
    """The Situation Monitor compares a method's score with the detector's confidence."""
    baseline_scores = ["max_logit"] if run.target == "situation_monitor" else []
    return list(dict.fromkeys([*ranked_scores, get_method_score(config), *baseline_scores]))


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
