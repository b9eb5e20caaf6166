"""Running one graph of an exported folder."""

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
    """A fault of the exported files, and not of what they were given. It names their path."""


class Session:
    """It is loaded when first used, as a folder may hold graphs that the caller never needs. Threads may share it."""

    def __init__(self, path: Path) -> None:
        self._runtime = library("onnxruntime", "onnx", "An exported model")
        if not path.is_file():
            raise SayhearError(f"{path}: is missing; copy the whole exported folder")
        self._path, self._lock = path.absolute(), threading.Lock()
        self._loaded: Any = None

    def load(self) -> Any:
        with self._lock:
            if self._loaded is None:
                options = self._runtime.SessionOptions()
                options.intra_op_num_threads, options.log_severity_level = cores(), _ONLY_FATAL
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
    def shapes(self) -> dict[str, list[int | str]]:
        """Of its inputs. A size that varies has a name."""
        return {own.name: own.shape for own in self.load().get_inputs()}

    def __call__(self, **inputs: Array | None) -> list[Array]:
        """Inputs that are None are left out."""
        session, given = self.load(), {name: own for name, own in inputs.items() if own is not None}
        try:
            outputs: list[Array] = session.run(None, given)
        except Exception as error:
            raise self._fault("failed to run", error, "use the files that were exported together") from None
        return outputs
