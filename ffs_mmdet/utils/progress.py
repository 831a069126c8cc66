"""Progress bars on standard error."""

from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import track


def track_progress[T](items: Iterable[T], total: int, description: str) -> Iterator[T]:
    yield from track(items, description, total, console=Console(stderr=True))
