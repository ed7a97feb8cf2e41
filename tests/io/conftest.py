import pytest

from lowrank_io.reading import text_file


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a small file span many blocks."""
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 150)
