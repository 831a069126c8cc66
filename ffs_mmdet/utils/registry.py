"""Registries of scores, methods and backends, which installed packages can extend."""

from collections.abc import Callable, Mapping
from importlib.metadata import EntryPoint, entry_points

from ffs_mmdet.utils.errors import InputError

ENTRY_POINT_GROUP = "ffs_mmdet.plugins"
_DISTRIBUTION = "ffs_mmdet"


def load_plugins() -> None:
    """Import the module of every entry point, which registers its classes."""
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        _load_plugin(entry_point)


def _load_plugin(entry_point: EntryPoint) -> None:
    try:
        entry_point.load()
    except ImportError as error:
        raise InputError(f"cannot import the plugin {entry_point.value}: {error}") from error


class Registry[T](dict[str, T]):
    """A dictionary that loads the plugins when a name is missing."""

    def __init__(self, kind: str, entries: Mapping[str, T]) -> None:
        super().__init__(entries)
        self.kind = kind

    def register[Entry](self, name: str) -> Callable[[Entry], Entry]:
        """Return a decorator that adds its argument under `name`."""

        def add_entry(entry: Entry) -> Entry:
            if not name.isidentifier():
                raise InputError(f"a {self.kind} name must be an identifier, got {name!r}")
            if self._find_name(name):
                raise InputError(f"the {self.kind} name {name!r} is already registered")
            self[name] = entry  # type: ignore[assignment]
            return entry

        return add_entry

    def resolve_name(self, name: str) -> str:
        """Return the registered spelling of `name`, ignoring case and punctuation."""
        if registered_name := self._find_name(name):
            return registered_name
        # Importing a plugin can take seconds, so the entry point of this name is tried first.
        plugins = entry_points(group=ENTRY_POINT_GROUP)
        for plugin in sorted(plugins, key=lambda plugin: plugin.name != name):
            # The baselines register with MMDetection alone.
            if not plugin.dist or plugin.dist.name != _DISTRIBUTION:
                _load_plugin(plugin)
            if registered_name := self._find_name(name):
                return registered_name
        raise InputError(f"no {self.kind} {name!r}; choose from {', '.join(self)}")

    def __missing__(self, name: str) -> T:
        return self[self.resolve_name(name)]

    def _find_name(self, name: str) -> str | None:
        return next((key for key in self if _normalize_name(key) == _normalize_name(name)), None)


def _normalize_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
