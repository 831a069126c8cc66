import pytest
import torch


@pytest.fixture(autouse=True)
def disable_tf32(monkeypatch):
    """Its rounding is a thousand times float32's, and depends on the kernel that cuDNN picks."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
