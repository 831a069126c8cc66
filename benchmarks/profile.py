"""A pipeline's params.yaml: which runs feed which target, and the paths of their files."""

import itertools
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ffs_mmdet.utils.errors import InputError

ROOT = Path(__file__).resolve().parent.parent
USER_TARGET = "own"  # the target of the runs of `own_methods`
TUNING, LEADERBOARD, MONITOR = "tuning", "leaderboard", "situation_monitor"
SCORE_TUNING = "score_tuning"
TUNING_TARGETS = (TUNING, SCORE_TUNING)  # these read the tuning images
TABLES = ("headline", "fair", "recipes", TUNING, "table_m", *(f"table{n}" for n in range(1, 8)))
TARGETS = (
    *TABLES,
    *("timing", LEADERBOARD, "differences", "checks", MONITOR, SCORE_TUNING),
    *(f"figure{number}" for number in (1, 3, 4, 5, 6, 7, 8)),
)
_METHOD_LABELS = {"energy": "Energy", "vos_plus": "VOS+", "dbea_dino": "DBEA-DINO"} | {
    name: name.upper() for name in ("ffs", "vos", "stud", "gan", "csi", "dino")
}

type ConfigValues = dict[str, Any]  # an MMEngine config, or overrides of one


@dataclass(frozen=True)
class Run:
    """Written `target/method.setup[.variant]`, as in `table5/ffs.tiny_demo.flow_nice`."""

    target: str
    method: str
    setup: str
    variant: str = ""

    @classmethod
    def parse(cls, text: str) -> Run:
        parts = re.fullmatch(r"(\w+)/([\w-]+)\.([\w-]+)(?:\.([\w.+-]+))?", text)
        if not parts or parts[1] not in (*TARGETS, USER_TARGET):
            raise InputError(
                f"params.yaml: the run {text!r} is not TARGET/METHOD.SETUP[.VARIANT], with one of "
                f"the targets {', '.join(TARGETS)}"
            )
        return cls(*parts.groups(default=""))

    @property
    def name(self) -> str:
        return ".".join(filter(None, (self.method, self.setup, self.variant)))

    @property
    def label(self) -> str:
        """The method and variants, as tables and figures show them."""
        variants = [name for name in self.variant.split("+") if name not in ("", "fair")]
        method = _METHOD_LABELS.get(self.method, self.method)
        if {"control", "exposure"} & set(variants):
            method = "Real outliers"
        return ", ".join([method, *(variant.replace("_", " ", 1) for variant in variants)])

    def __str__(self) -> str:
        return f"{self.target}/{self.name}"


@dataclass(frozen=True)
class RehearsalSettings:
    step_count: int
    image_count: int  # per dataset
    image_size: int | None  # the longest side, in pixels
    full_rank_count: int  # the `processes` of the rehearsed profile
    # By role and source: what replaces an unreadable dataset, or None if it is left out.
    substitutes: dict[tuple[str, str], str | None]


@dataclass(frozen=True, kw_only=True)
class Profile:
    """See params.yaml for what each field means."""

    directory: Path
    profile: str
    work: Path
    results: Path
    seeds: list[int]
    processes: int
    generated_setups: list[str]
    real_setups: list[str]
    runs: list[Run]
    own_methods: dict[str, str]
    own_setups: list[str]
    timed_steps: int
    stands_for: dict[str, str] = field(default_factory=dict)
    options: dict[str, ConfigValues] = field(default_factory=dict)
    one_seed_runs: list[Run] = field(default_factory=list)
    scores: list[str] = field(default_factory=list)
    mixed: dict[str, list[str]] = field(default_factory=dict)
    held_out: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    tuning_sources: list[str] = field(default_factory=list)
    tuning_substitutes: dict[str, str] = field(default_factory=dict)
    device: str = "auto"
    rehearsal: RehearsalSettings | None = None  # set by `stage rehearse`, not by params.yaml

    @property
    def user_runs(self) -> list[Run]:
        pairs = itertools.product(self.own_methods, self.own_setups)
        return [Run(USER_TARGET, method, setup) for method, setup in pairs]

    @property
    def all_runs(self) -> list[Run]:
        return [*self.runs, *self.one_seed_runs, *self.user_runs]

    def get_seeds(self, run: Run) -> list[int]:
        if run not in self.all_runs:
            return []
        return self.seeds[:1] if run in self.one_seed_runs else self.seeds

    def get_runs(self, target: str, *, with_user_runs: bool = False) -> list[Run]:
        """`with_user_runs` appends each of `own_methods` that the target lacks on its setups."""
        runs = [run for run in self.all_runs if run.target == target]
        if with_user_runs:
            setups, names = {run.setup for run in runs}, {run.name for run in runs}
            runs += [run for run in self.user_runs if run.setup in setups and run.name not in names]
        return runs

    def get_plan_file(self, run: Run, seed: int) -> Path:
        return self.work / "plans" / f"{run}-{seed}.json"

    def get_run_directory(self, run: Run, seed: int) -> Path:
        return self.work / "runs" / f"{run}-{seed}"

    def get_manifest_file(self, name: str) -> Path:
        return self.work / "manifests" / f"{name}.json"


def load_profile(directory: Path) -> Profile:
    file = directory / "params.yaml"
    try:
        params = yaml.safe_load(file.read_bytes())
        del params["root"]
        params.update({key: (directory / params[key]).resolve() for key in ("work", "results")})
        for key in ("runs", "one_seed_runs"):
            params[key] = [Run.parse(text) for text in params.get(key, ())]
        if params.get("device", "auto") not in ("auto", "cpu", "cuda"):
            raise InputError(f"{file}: device must be auto, cpu or cuda, got {params['device']!r}")
        return Profile(directory=directory, rehearsal=None, **params)
    except (yaml.YAMLError, KeyError, TypeError) as error:
        raise InputError(f"{file}: {error!r}") from error
