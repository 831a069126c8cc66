"""The worker's side of `harness.Worker`. A process per worker isolates allocators and peaks."""

import json
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch


def serve_requests(prepare_workload: Callable[[dict[str, Any]], Callable[[], object]]) -> None:
    """Run the workload once per line of stdin, and respond with its time and the peak memory."""
    responses = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    job = json.loads(sys.argv[1])
    work = prepare_workload({**torch.load(job["workload"], weights_only=True), **job})
    for _ in sys.stdin:
        start = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        # A CUDA graph's memory counts as reserved, and not as allocated.
        peak = torch.cuda.max_memory_reserved() or 1024 * int(peak)
        print(json.dumps({"seconds": seconds, "peak_bytes": peak}), file=responses)
