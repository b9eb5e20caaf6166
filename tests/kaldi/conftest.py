import pytest
import small_hybrid


@pytest.fixture
def corpus(cli):
    """The tiny recipe, in the folder in which `cli` runs."""
    return small_hybrid.write_recipe()


@pytest.fixture
def nnet3(cli, corpus):
    """Runs the command with quick settings and these changes, and expects a status."""

    def run(changes=None, status=0):
        result = cli(*small_hybrid.flags(changes), "--json")
        assert result.status == status, result.err
        return result

    return run
