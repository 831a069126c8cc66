import os
import shutil
from unittest import mock

import numpy as np
import pytest

from ffs_mmdet.storage.feature_cache import FeatureCache

ENTRY = np.arange(5000, dtype=np.float16)
# Room for two entries and their headers.
MAX_BYTES = 25_000


def list_computed_keys(cache, keys):
    computed_keys = []
    for key in keys:
        features = cache.load_or_compute(key, lambda key=key: computed_keys.append(key) or ENTRY)
        np.testing.assert_array_equal(features, ENTRY)
    return "".join(computed_keys)


def test_a_later_process_maps_the_entries(tmp_path):
    assert list_computed_keys(FeatureCache(MAX_BYTES, tmp_path), "abab") == "ab"
    features = FeatureCache(MAX_BYTES, tmp_path).load_or_compute("a", pytest.fail)
    assert isinstance(features, np.memmap)


def test_past_its_bound_only_the_excess_is_recomputed(tmp_path, caplog):
    assert list_computed_keys(FeatureCache(MAX_BYTES, tmp_path), "abcd" * 2) == "abcdcd"
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= MAX_BYTES
    assert len(caplog.records) == 1


def test_only_entries_of_earlier_trainings_are_evicted(tmp_path):
    list_computed_keys(FeatureCache(MAX_BYTES, tmp_path), "ab")
    assert list_computed_keys(FeatureCache(MAX_BYTES, tmp_path), "acdacd") == "cdd"
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["a", "c"]


@pytest.mark.parametrize("size", [0, 20, 5000])
def test_a_truncated_entry_is_recomputed(size, tmp_path):
    list_computed_keys(FeatureCache(MAX_BYTES, tmp_path), "a")
    os.truncate(tmp_path / "a.npy", size)
    assert list_computed_keys(FeatureCache(MAX_BYTES, tmp_path), "aa") == "a"


def test_a_nearly_full_disk_is_not_written_to(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: mock.Mock(free=2**30))
    assert list_computed_keys(FeatureCache(MAX_BYTES, tmp_path), "aa") == "aa"
    assert not any(tmp_path.iterdir())
