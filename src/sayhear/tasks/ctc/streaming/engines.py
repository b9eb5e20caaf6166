"""Choosing how a model streams, and with which of its contexts."""

from __future__ import annotations

from sayhear.base import console
from sayhear.base.errors import OptionError
from sayhear.models.framing import why_not_exact
from sayhear.tasks.ctc.exported import ExportedCtc
from sayhear.tasks.ctc.networks import CtcNetwork
from sayhear.tasks.ctc.streaming.exact import CachedEngine
from sayhear.tasks.ctc.streaming.steps import ExportedEngine, TorchEngine
from sayhear.tasks.ctc.streaming.track import Engine
from sayhear.tasks.ctc.streaming.windows import WindowEngine

LOOK_AHEAD = ("look_ahead_ms", "--look-ahead")


def context_with(model: CtcNetwork, look_ahead_ms: float) -> int:
    if look_ahead_ms in (known := model.look_aheads_ms):
        return known.index(look_ahead_ms)
    if choices := ", ".join(f"{own:g}" for own in known if own is not None):
        problem = f"is {look_ahead_ms!r:.40}; choose one that the model was trained with: {choices}"
    else:
        problem = "this model has no look-ahead to choose for whole clips; leave it out, or give it to a stream"
    raise OptionError(*LOOK_AHEAD, problem)


def cached_engine(model: CtcNetwork, context: int) -> CachedEngine:
    return ExportedEngine(model, context) if isinstance(model, ExportedCtc) else TorchEngine(model, context)


class Engines:
    """Those of one model, each made when a stream first needs it."""

    def __init__(self, model: CtcNetwork, context: int | None, has_search: bool) -> None:
        self._model, self._context, self._has_search = model, context, has_search
        self._engines: dict[tuple[int | None, float | None], Engine] = {}

    def __call__(self, look_ahead_ms: float | None) -> Engine:
        """A model that can stream exactly with any of its contexts does so, unless it was loaded with another."""
        model, context = self._model, self._context
        exact = [index for index in range(len(model.look_aheads_ms)) if not why_not_exact(model.config, index)]
        if exact and look_ahead_ms is not None:
            context, look_ahead_ms = context_with(model, look_ahead_ms), None
        elif exact and context is None:
            context = exact[0]
        if (key := (context, look_ahead_ms)) not in self._engines:
            if self._has_search:
                console.warn("a stream decodes greedily, without the beam search that this model was loaded with")
            if reason := why_not_exact(model.config, context or 0):
                self._engines[key] = WindowEngine(model, context, reason, look_ahead_ms)
                console.warn(
                    f"this model cannot stream exactly, as {reason}. It streams through overlapping windows, "
                    "so words come later, and some may differ from those of the whole recording"
                )
            else:
                self._engines[key] = cached_engine(model, context or 0)
                if self._engines[key].info.history_ms is None:
                    console.warn("this model attends to all that came before, so a stream grows ever slower and larger")
        return self._engines[key]
