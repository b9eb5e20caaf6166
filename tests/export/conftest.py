import itertools
import re
from pathlib import Path

import pytest
import torch

from sayhear.tasks.ctc.folder import save_model
from sayhear.text.tokenizers import CharacterTokenizer


@pytest.fixture(scope="session")
def fresh(tmp_path_factory):
    """Gives a path that is not yet taken."""
    folder, numbers = tmp_path_factory.mktemp("exports"), itertools.count()
    return lambda: folder / str(next(numbers))


@pytest.fixture(scope="session")
def saved(fresh):
    """Saves a CTC model of four symbols, with norms that matter."""

    def save(model, tokenizer=None):
        torch.manual_seed(1)
        for name, tensor in model.encoder.state_dict().items():
            if tensor.is_floating_point() and tensor.ndim == 1:
                tensor += 0.3 * (torch.rand_like(tensor) if "var" in name else torch.randn_like(tensor))
        save_model(folder := fresh(), model, tokenizer or CharacterTokenizer(["a", "b", " ", "y"]))
        return folder

    return save


@pytest.fixture
def example(tmp_path, monkeypatch):
    """Runs the manual's example under a heading, in the test's folder, and gives its variables."""
    page = (Path(__file__).parents[2] / "docs/guides/exporting.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)

    def run(heading, change=("", "")):
        code, names = re.search(rf"# {heading}\n.*?```python\n(.*?)```", page, re.DOTALL)[1], {}
        assert "sayhear" not in code and "torch" not in code
        exec(code.replace(*change), names)
        return names

    return run
