"""The hardware on which a time was measured."""

import hashlib
import json
import platform
import re
from pathlib import Path
from typing import Any

import torch


def describe_hardware() -> dict[str, Any]:
    """Times may be compared only if their `fingerprint` is the same."""
    cpu_info = Path("/proc/cpuinfo")
    model_match = (
        re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    )
    cpu = model_match[1] if model_match else platform.machine()
    properties = {
        "device": torch.cuda.get_device_name() if torch.cuda.is_available() else cpu,
        "cpu": cpu,
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "cpu_bf16": torch.cpu._is_avx512_bf16_supported(),
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
    }
    return {
        **properties,
        "fingerprint": hashlib.sha256(json.dumps(properties).encode()).hexdigest()[:12],
    }
