import pytest

from tests.launch import ROOT, python


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_distributed_tests_pass(ranks):
    """The outer run has covered one rank."""
    result = python("-m", "pytest", "-q", "-m", "distributed", ranks=ranks, cwd=ROOT, timeout=400)
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-4000:]
    assert result.stdout.count(" passed") == ranks
