"""The CPUs that this process may use, and a thread pool that works ahead of its consumer."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

MAX_WORKERS = 4
_PREFETCHED_ITEMS_PER_THREAD = 4


def count_cpus_per_rank() -> int:
    """This rank's part of the CPUs that the affinity mask and Slurm allow; at least 1."""

    def read_count(name: str, default: int) -> int:
        value = os.environ.get(name, "")
        return int(value) if value.isdigit() and int(value) else default

    has_affinity = hasattr(os, "sched_getaffinity")
    affinity_count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    tasks_per_node = math.ceil(read_count("SLURM_NTASKS", 1) / read_count("SLURM_NNODES", 1))
    node_count = read_count("SLURM_CPUS_ON_NODE", affinity_count)
    task_count = read_count("SLURM_CPUS_PER_TASK", node_count // tasks_per_node)
    # torchrun starts LOCAL_WORLD_SIZE ranks within one task.
    return max(1, min(affinity_count, task_count) // read_count("LOCAL_WORLD_SIZE", 1))


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Result]:
    """Like `map`, with a bounded number of results computed ahead. 0 threads is plain `map`.

    Decoding and resizing release the GIL. Unlike worker processes, threads neither import
    `__main__` again nor pass tensors through file descriptors.
    """
    if thread_count == 0:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > _PREFETCHED_ITEMS_PER_THREAD * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
