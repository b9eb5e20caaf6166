import os
import subprocess
import sys
from pathlib import Path

SKIPS = """import pytest

@pytest.mark.skip(reason="needs a GPU")
def test_listed_reason(): ...

@pytest.mark.parametrize("case", [1])
def test_real_corpora(case): pytest.skip("needs the data in ../shared")

def test_unlisted_test(): pytest.skip("needs the data in ../shared")

@pytest.mark.skip(reason="later")
def test_unlisted_reason(): ...
"""


def test_only_listed_skips_are_allowed(tmp_path):
    (tmp_path / "test_skips.py").write_text(SKIPS)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('not_installed')")
    command = [sys.executable, "-m", "pytest", "-p", "expected_skips", "--continue-on-collection-errors"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert "1 failed, 2 skipped, 2 errors" in result.stdout
