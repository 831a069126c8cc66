"""The settings that were tried for each fitted baseline score, as scores of their own.

Every score has four trials, of which the first is the published one.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ffs_mmdet.scores import SCORES

type Settings = Mapping[str, float]  # class attributes of the score

TRIALS: dict[str, list[Settings]] = {
    "mahalanobis": [
        {"unit_length": False, "ridge": 0.001},
        *({"unit_length": True, "ridge": ridge} for ridge in (0.001, 0.1, 1)),
    ],
    "knn": [{"neighbor_count": count} for count in (50, 200, 10, 1)],
    "vim": [
        {"unit_length": unit_length, "principal_fraction": fraction}
        for unit_length in (False, True)
        for fraction in (0.5, 0.25)
    ],
    "react": [
        {"excludes_zeros": False, "percentile": 90},
        *({"excludes_zeros": True, "percentile": percentile} for percentile in (90, 95, 99)),
    ],
    "flow": [
        {"fixed_length": fixed_length, "uses_trained_flow": uses_trained_flow}
        for fixed_length in (False, True)
        for uses_trained_flow in (True, False)
    ],
    "safe": [{"step_count": count} for count in (2000, 250, 50, 0)],
}


def list_trial_names(score_name: str) -> list[str]:
    """Return the registered names, in the order of `TRIALS`; none for a score without trials."""
    return [f"{score_name}_trial{index}" for index in range(len(TRIALS.get(score_name, ())))]


@contextmanager
def register_trials() -> Iterator[None]:
    """Add the trials to `SCORES` for the duration of the block."""
    classes = {
        name: type(name, (SCORES[score_name],), {"__module__": __name__, **settings})
        for score_name, trials in TRIALS.items()
        for name, settings in zip(list_trial_names(score_name), trials, strict=True)
    }
    SCORES.update(classes)
    try:
        yield
    finally:
        for name in classes:
            del SCORES[name]
