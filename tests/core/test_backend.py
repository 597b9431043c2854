import math
import os

from npembed.core.backend import get_physical_memory_bytes


def test_get_physical_memory_bytes_multiplies_page_count_by_page_size(monkeypatch):
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 3, "SC_PAGE_SIZE": 4096}.get, raising=False)
    assert get_physical_memory_bytes() == 12_288


def test_get_physical_memory_bytes_without_sysconf_returns_infinity(monkeypatch):
    monkeypatch.delattr(os, "sysconf", raising=False)
    assert get_physical_memory_bytes() == math.inf
