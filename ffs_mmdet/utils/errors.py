"""Failures that the user can act on. Commands report them without a traceback."""


class InputError(Exception):
    """A file, directory or setting cannot be used. The message names it and the cause."""


class NothingToScoreError(InputError):
    """A metric is undefined, because one side of the comparison has no boxes."""


class DivergedError(InputError):
    """A training loss is not finite."""


def require_positive(**values: int | None) -> None:
    """Validate the counts that a user gave. None stands for a default."""
    for name, value in values.items():
        if value is not None and value < 1:
            raise InputError(f"{name} must be >= 1, got {value}")
