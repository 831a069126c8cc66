"""A resolved config as data: assignments of Python literals.

MMEngine opens such a file like any config, and `parse_config` reads it without executing it. JSON
is unsuitable, as it converts the tuples that `Resize` requires to lists.
"""

import ast
import pprint
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ffs_mmdet.utils.errors import InputError

_REGISTERED_NAME_PATTERN = re.compile(r"(mmdet\.|mmcv\.)?\w+")
_INERT_TEXT_PATTERN = re.compile(r"[\w.\- ]*")


def to_builtin(value: Any) -> Any:
    """Return `value` with MMEngine's containers replaced by built-in ones."""
    if isinstance(value, Mapping):
        return {key: to_builtin(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_builtin(item) for item in value]
    if isinstance(value, tuple | range):
        return tuple(to_builtin(item) for item in value)
    if isinstance(value, type):
        return value.__name__
    return str(value) if isinstance(value, Path) else value


def format_config(config: Mapping[str, object]) -> str:
    lines = (
        f"{name} = {pprint.pformat(value, width=120, compact=True, sort_dicts=False)}\n"
        for name, value in sorted(to_builtin(config).items())
    )
    return "".join(lines)


class _DictCallTransformer(ast.NodeTransformer):
    """Rewrites `dict(a=1)`, which MMEngine writes into checkpoints, as a dict literal."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if ast.unparse(node.func) != "dict" or len(node.args) > (not node.keywords):
            return node
        if node.args:
            return self.visit(node.args[0])
        keys: list[ast.expr | None] = [
            ast.Constant(keyword.arg) if keyword.arg else None for keyword in node.keywords
        ]
        return ast.Dict(keys, [self.visit(keyword.value) for keyword in node.keywords])


def parse_config(text: str, origin: Path) -> dict[str, Any]:
    config = {}
    try:
        for statement in ast.parse(text).body:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    config[name] = ast.literal_eval(_DictCallTransformer().visit(value))
                case _:
                    raise ValueError(f"line {statement.lineno} is not an assignment")
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        raise InputError(f"{origin}: a stored config holds plain values only ({error})") from error
    return config


def _iterate_strings(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _iterate_strings(item, name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iterate_strings(item, key)
    elif isinstance(value, str):
        yield key, value


def validate_config_is_data(settings: object, origin: Path) -> None:
    """Raise `InputError` for any string in `settings` that could execute code.

    MMEngine imports and calls any dotted `type`, and mmcv passes some values to `eval`.
    """
    for key, text in _iterate_strings(settings):
        if not (_REGISTERED_NAME_PATTERN if key == "type" else _INERT_TEXT_PATTERN).fullmatch(text):
            raise InputError(f"{origin}: {key}={text!r} is neither a registered name nor a word")
