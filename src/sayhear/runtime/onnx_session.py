"""Running one graph of an exported folder with ONNX Runtime."""

from __future__ import annotations

import threading
from pathlib import Path
from typing import Any

import numpy.typing as npt

from sayhear.base.errors import SayhearError, library
from sayhear.nn.device import cores

Array = npt.NDArray[Any]

_ONLY_FATAL = 4  # errors are raised, and need not be logged too


class GraphError(SayhearError):
    """A fault in the exported files, and not in their input. The message names their path."""


class Session:
    """One graph, which threads may share. It loads on first use, as a folder may hold graphs that are never run."""

    def __init__(self, path: Path) -> None:
        self._runtime = library("onnxruntime", "onnx", "An exported model")
        if not path.is_file():
            raise SayhearError(f"{path}: is missing; copy the whole exported folder")
        self._path = path.absolute()
        self._lock = threading.Lock()
        self._loaded: Any = None

    def load(self) -> Any:
        with self._lock:
            if self._loaded is None:
                options = self._runtime.SessionOptions()
                options.intra_op_num_threads = cores()
                options.log_severity_level = _ONLY_FATAL
                options.enable_mem_pattern = False  # it would plan a block of memory for every length of clip
                # Idle threads spin within a run, but not between runs, when decoding or torch needs the cores.
                options.add_session_config_entry("session.force_spinning_stop", "1")
                try:
                    self._loaded = self._runtime.InferenceSession(self._path, options, ["CPUExecutionProvider"])
                except Exception as error:  # onnxruntime's errors share no other base
                    raise self._fault("cannot be loaded", error, "copy the whole exported folder again") from None
        return self._loaded

    def _fault(self, what: str, error: Exception, fix: str) -> GraphError:
        return GraphError(f"{self._path}: {what} ({' '.join(str(error).split())[:300]}); {fix}")

    @property
    def input_shapes(self) -> dict[str, list[int | str]]:
        """A size that varies is given as a name."""
        return {item.name: item.shape for item in self.load().get_inputs()}

    def __call__(self, **inputs: Array | None) -> list[Array]:
        """Run the graph. Inputs that are None are left out."""
        session = self.load()
        given = {name: value for name, value in inputs.items() if value is not None}
        try:
            outputs: list[Array] = session.run(None, given)
        except Exception as error:
            raise self._fault("failed to run", error, "use the files that were exported together") from None
        return outputs
