import pytest

pytest.register_assert_rewrite("tests.support")


@pytest.fixture(scope="session")
def crops(tmp_path_factory):
    """300 clean generated words."""
    from tests.support import cli

    out = tmp_path_factory.mktemp("crops") / "data"
    cli("pack", "synth-words", "--count", 300, "--clean", "--max-length", 5, "--out", out)
    return out
