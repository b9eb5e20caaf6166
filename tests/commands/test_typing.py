"""The library as a type checker and an editor see it."""

import ast
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import TypeVar

from released.surface import is_public

import sayhear

SOURCE = Path(sayhear.__file__).parent
CACHE = Path(__file__).parents[2] / ".mypy_cache"

# A line that ends in an error code must get that error from mypy, and no other line may get any.
PROGRAM = """\
from pathlib import Path
from typing import assert_type

import numpy as np

import sayhear

recognizer = sayhear.load_recognizer("runs/mine")
assert_type(recognizer, sayhear.Recognizer)
assert_type(recognizer.transcribe("talk.mp3"), sayhear.Transcript)
assert_type(recognizer.transcribe(b"RIFF"), sayhear.Transcript)
assert_type(recognizer.transcribe(np.zeros(16000, np.float32), 16000), sayhear.Transcript)
assert_type(recognizer.transcribe(["a.wav", "b.wav"]), list[sayhear.Transcript])
paths: list[Path] = list(Path().glob("*.wav"))
assert_type(recognizer.transcribe(paths)[0].words[0].start, float)
recognizer.transcribe(paths).text  # attr-defined

voice = sayhear.load_voice("runs/voice")
assert_type(voice.speak("Hello."), sayhear.Speech)
voice.transcribe("talk.mp3")  # attr-defined

scores = sayhear.evaluate(recognizer, "test.jsonl")
assert_type(scores.wer, float)
assert_type(scores.left_out[0]["line"], int)
assert_type(scores.read[0]["split"], str | None)
scores.left_out[0]["lines"]  # typeddict-item

result = sayhear.train("asr-small", "train.jsonl", steps=10)
assert_type(result, sayhear.TrainResult)
assert_type(result.metrics["wer"], float)
assert_type(sayhear.train("asr-small", "train.jsonl", dry_run=True), sayhear.DryRun)
sayhear.trian("asr-small")  # attr-defined
"""


def test_mypy_checks_a_users_program(tmp_path):
    lines = [*PROGRAM.splitlines(), *(f"sayhear.{name}" for name in sayhear.__all__)]
    (program := tmp_path / "program.py").write_text("\n".join(lines), encoding="utf-8")
    # The project's settings and cache spare mypy from analysing torch again.
    command = [sys.executable, "-m", "mypy", "--cache-dir", CACHE, program, Path(__file__).with_name("typed_calls.py")]
    environment = os.environ | {"MYPYPATH": str(SOURCE.parent)}
    done = subprocess.run(command, cwd=CACHE.parent, env=environment, capture_output=True, text=True)
    found = re.findall(r"(?m)program\.py:(\d+): error: .*\[([\w-]+)\]$", done.stdout)
    expected = [(str(number), line.partition("  # ")[2]) for number, line in enumerate(lines, 1) if "  # " in line]
    assert "typed_calls.py" not in done.stdout, done.stdout
    assert found == expected, done.stdout + done.stderr


def test_importing_the_package_is_light():
    program = "import sys, sayhear; print({'torch', 'numpy'} & set(sys.modules), 'train' in dir(sayhear))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set() True\n"


def output_annotations():
    """Pairs of a public name and the source of a type that it returns or holds."""
    for name in sayhear.__all__:
        value = getattr(sayhear, name)
        if isinstance(value, TypeVar):
            continue
        if not inspect.isclass(value):
            yield name, value.__annotations__["return"]
            continue
        for cls in (cls for cls in value.__mro__ if cls.__module__.startswith("sayhear")):
            for member in ast.parse(inspect.getsource(cls)).body[0].body:
                if isinstance(member, ast.AnnAssign) and is_public(name, member.target.id):
                    yield f"{name}.{member.target.id}", ast.unparse(member.annotation)
                elif isinstance(member, ast.FunctionDef) and is_public(name, member.name):
                    yield f"{name}.{member.name}", ast.unparse(member.returns)


def test_every_class_that_a_user_receives_is_exported():
    sources = (path.read_text(encoding="utf-8") for path in SOURCE.rglob("*.py"))
    internal = {name for source in sources for name in re.findall(r"(?m)^class (\w+)", source)} - set(sayhear.__all__)
    leaks = [
        (name, annotation)
        for name, annotation in output_annotations()
        if internal & set(re.findall(r"\w+", annotation))
    ]
    assert leaks == []


def test_no_result_holds_an_untyped_value():
    untyped = [name for name, annotation in output_annotations() if "Any" in annotation]
    assert [name for name in untyped if not name.endswith(".to_json")] == []
