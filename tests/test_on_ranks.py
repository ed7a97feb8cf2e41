import pytest

from tests.launch import run_distributed_tests


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_distributed_tests_pass(ranks):
    """The outer run has covered one rank."""
    run_distributed_tests(ranks)
