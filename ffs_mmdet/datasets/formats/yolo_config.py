"""The class names and stated paths of a YOLO dataset."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from ffs_mmdet.datasets.file_index import cache_while_reading, index_directory, respell_path
from ffs_mmdet.datasets.formats.common import (
    MAX_MARKUP_BYTES,
    read_bytes,
    read_lines,
    report_read_errors,
)
from ffs_mmdet.datasets.split_names import find_split_kinds, is_split_name
from ffs_mmdet.utils.errors import InputError

MAX_CLASS_COUNT = 100_000
_YAML_SUFFIXES = (".yaml", ".yml")
_CLASSES_KEY = re.compile(
    rb"""(^|[{,\r\xbf\xfe\xff])\s{0,8}["']?(names|nc)["']? *:""", re.MULTILINE
)
_NAMES_FILE = re.compile(
    r".*\.(names|labels)"
    r"|((.*[_-])?classes|(class_?)?names|(class|label)_?list|labels|labelmap)\.txt",
    re.IGNORECASE,
)
_NULL_VALUES = ("", "~", "null", "Null", "NULL")
# Roboflow states these splits even if it does not export them.
_OPTIONAL_PATHS = ("../valid/images", "../test/images")

type ClassNames = Mapping[int, str]


@dataclass(frozen=True)
class DataConfig:
    """An Ultralytics `data.yaml`."""

    file: Path
    names: ClassNames | None
    class_count: int
    has_keypoints: bool
    base_path: str
    stated_paths: Mapping[str, Sequence[str]]  # by split


@cache_while_reading
def find_config_files(path: Path) -> list[Path]:
    """Return `path` itself, or the YAML files nearest to it that declare classes."""
    if path.is_file():
        return [path] if path.suffix.lower() in _YAML_SUFFIXES else []
    files = list(filter(_declares_classes, index_directory(path).get_files(*_YAML_SUFFIXES)))
    depth = min((len(file.parts) for file in files), default=0)
    files = [file for file in files if len(file.parts) == depth]
    return [file for file in files if file.stem == "data"] or files


def select_config_file(path: Path) -> Path | None:
    if len(files := find_config_files(path)) > 1:
        names = ", ".join(str(file.relative_to(path)) for file in files)
        raise InputError(f"{path}: has several dataset files; name one of {names}")
    return files[0] if files else None


def find_parent_config_file(path: Path) -> Path | None:
    """Return the `data.yaml` of the dataset of which `path` is one split's directory."""
    file = path.resolve().parent / "data.yaml"
    return file if is_split_name(path.resolve().name) and file.is_file() else None


@cache_while_reading
def find_names_files(path: Path) -> list[Path]:
    files = index_directory(path).get_files(".names", ".labels", ".txt")
    return [file for file in files if _NAMES_FILE.fullmatch(file.name)]


def _declares_classes(file: Path) -> bool:
    with report_read_errors(file, ""):
        content = read_bytes(file, MAX_MARKUP_BYTES).replace(b"\0", b"")
    # A model's YAML has `nc` too.
    return _CLASSES_KEY.search(content) is not None and b"\nbackbone:" not in content


@cache_while_reading
def read_config(file: Path) -> DataConfig:
    with report_read_errors(file, ""):
        # The other loaders would read the classes `no` and `010` as False and 8.
        settings = yaml.load(read_bytes(file, MAX_MARKUP_BYTES), yaml.BaseLoader)
        if not isinstance(settings, dict):
            raise ValueError("it is not a mapping with `names` or `nc`")
        settings = {key: value for key, value in settings.items() if value not in _NULL_VALUES}
        names = _parse_names(settings["names"]) if "names" in settings else None
        class_count = int(settings["nc"]) if "nc" in settings else len(names or ())
        if names is not None and class_count != len(names):
            raise ValueError(f"`nc` is {class_count}, but `names` has {len(names)} classes")
        if not 0 < class_count <= MAX_CLASS_COUNT:
            raise ValueError(f"it must have 1 to {MAX_CLASS_COUNT:,} classes, got {class_count}")
        if "val" not in settings and (key := {"valid", "validation"} & settings.keys()):
            settings["val"] = settings[min(key)]
        stated_paths = {
            split: _parse_paths(settings[split], split)
            for split in ("train", "val", "test")
            if settings.get(split)
        }
        (base_path,) = _parse_paths(settings.get("path", ""), "path")
    return DataConfig(file, names, class_count, "kpt_shape" in settings, base_path, stated_paths)


def _parse_names(names: object) -> ClassNames:
    if not isinstance(names, list | dict):
        raise ValueError("`names` is not a list")
    names_by_index = {}
    for index, name in names.items() if isinstance(names, dict) else enumerate(names):
        if not isinstance(name, str):
            raise ValueError(f"the name of class {index} is not text")
        # A class without a name is a flaw of the boxes that use it.
        names_by_index[int(index)] = "" if name.strip() in _NULL_VALUES else name.strip()
    return names_by_index


def _parse_paths(value: object, key: str) -> list[str]:
    paths = value if isinstance(value, list) else [value]
    if not all(isinstance(path, str) for path in paths):
        raise ValueError(f"`{key}` is neither a path nor a list of paths")
    return [str(path).strip().replace("\\", "/") for path in paths]


@cache_while_reading
def read_names_file(file: Path) -> ClassNames:
    with report_read_errors(file, ""):
        if not (lines := list(filter(None, read_lines(file)))):
            raise ValueError("it has no class names")
    numbered = [re.fullmatch(rf"{index}[\s:,]+(.+)", line) for index, line in enumerate(lines)]
    if all(numbered):
        lines = [match[1] for match in numbered if match]
    return dict(enumerate(lines))


def resolve_stated_paths(
    config: DataConfig, root: Path
) -> tuple[dict[str, list[Path]], list[Path]]:
    """Return each split's directories, lists and images, and the missing required paths."""
    paths_by_split: dict[str, list[Path]] = {}
    missing_paths = []
    for split, stated_paths in config.stated_paths.items():
        paths: dict[Path, str] = {}
        for stated_path in stated_paths:
            with report_read_errors(config.file, ""):
                candidates = _propose_paths(config, stated_path, root)
                path = next(
                    (respell_path(path, root) for path in candidates if path.exists()), None
                )
            # Of two stated paths with the same ending, only one is the local directory.
            if path is not None and paths.setdefault(path, stated_path) == stated_path:
                continue
            if split != "test" and stated_path not in _OPTIONAL_PATHS:
                missing_paths.append(config.file.parent / config.base_path / stated_path)
        if paths:
            paths_by_split[split] = list(paths)
    return paths_by_split, missing_paths


def _propose_paths(config: DataConfig, stated_path: str, root: Path) -> Iterator[Path]:
    """Yield the path as Ultralytics resolves it, then its endings below the dataset.

    Exports often state the paths of the machine that wrote them.
    """
    path = Path(config.base_path, stated_path).expanduser()
    directories = dict.fromkeys((config.file.parent, root))
    for directory in directories:
        yield directory / path
    parts = [part for part in path.parts if part not in ("/", "..")]
    # An ending must keep the split: `valid/images` is not `images`.
    keeps_parent = len(parts) > 1 and is_split_name(parts[-2]) and not path.suffix
    endings = [parts[start:] for start in range(len(parts) - keeps_parent)]
    for directory in directories:
        yield from (directory.joinpath(*ending) for ending in endings)
    for directory in directories:
        for ending in endings:
            yield from _find_respelled_paths(directory, ending)


def _find_respelled_paths(directory: Path, parts: Sequence[str]) -> Iterator[Path]:
    """Yield the paths that equal `parts` but for case and the spelling of a split."""

    def normalize_name(name: str) -> object:
        is_plain_split = name.isalpha() and is_split_name(name) and name.lower() != "trainval"
        return find_split_kinds(name) if is_plain_split else name.casefold()

    if not parts:
        yield directory
        return
    for child in sorted(directory.glob("*")):
        if normalize_name(child.name) == normalize_name(parts[0]):
            yield from _find_respelled_paths(child, parts[1:])
