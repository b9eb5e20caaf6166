"""Projected LSTMs. A positive `delay` runs backwards in time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sayhear.tasks.hybrid.xconfig.components import Width
from sayhear.tasks.hybrid.xconfig.feed_forward import width_or
from sayhear.tasks.hybrid.xconfig.layer import Layer
from sayhear.tasks.hybrid.xconfig.lines import needed


@dataclass(frozen=True)
class _Lstm:
    layer: Layer
    cells: int
    recurrent: int  # the part of the projection that is fed back
    projection: int
    delay: int
    dropout: float | None
    truncation: dict[str, Any]
    l2: dict[str, Any]

    @classmethod
    def of(cls, layer: Layer) -> _Lstm:
        keys, cells = layer.keys, needed(layer.keys, "cell-dim", Width)
        recurrent = width_or(layer, "recurrent-projection-dim", max(cells // 4, 1))
        projection = recurrent + width_or(layer, "non-recurrent-projection-dim", recurrent)
        delay, decay = keys.take("delay", int, -1), keys.take("decay-time", float, -1)
        if not delay or 0 <= decay <= abs(delay):
            raise ValueError("delay must not be 0, and decay-time must be longer than it; correct them")
        truncation = layer.passed_on("clipping-threshold", "zeroing-threshold", "zeroing-interval")
        truncation |= {"recurrence-interval": abs(delay), "scale": 1 - abs(delay) / decay if decay > 0 else 1.0}
        dropout = None if (rate := keys.take("dropout-proportion", float, -1)) == -1 else rate
        return cls(layer, cells, recurrent, projection, delay, dropout, truncation, layer.passed_on("l2-regularize"))

    def earlier(self, part: str) -> str:
        return f"IfDefined(Offset({self.layer.named(part)}, {self.delay}))"

    def finish(self, output: str, part: str) -> None:
        self.layer.output, self.layer.width = output, self.projection
        if "batchnorm" in self.layer.kind:
            self.layer.then(part, "BatchNorm")


def fast(layer: Layer) -> None:
    """All four gates in one affine component, and all that follows them in one more."""
    own = _Lstm.of(layer)
    cells, affine = own.cells, own.l2 | layer.options("ng-affine-options", "max-change=1.5")
    nonlinearity = own.l2 | layer.options("lstm-nonlinearity-options", "max-change=0.75")
    layer.component(
        "W_all", "NaturalGradientAffine", affine, input_dim=layer.width + own.recurrent, output_dim=4 * cells
    )
    layer.component(
        "lstm_nonlin", "LstmNonlinearity", nonlinearity, cell_dim=cells, use_dropout=own.dropout is not None
    )
    layer.component("cr_trunc", "BackpropTruncation", own.truncation, dim=cells + own.recurrent)
    mask = ""
    if own.dropout is not None:
        layer.component("dropout_mask", "DropoutMask", output_dim=3, dropout_proportion=own.dropout)
        mask = ", " + layer.node("dropout_mask", "dropout_mask", layer.named("dropout_mask"))
    layer.component("W_rp", "NaturalGradientAffine", affine, input_dim=cells, output_dim=own.projection)

    gates = layer.node("W_all", "W_all", f"Append({layer.output}, {own.earlier('r_trunc')})")
    both = layer.node("lstm_nonlin", "lstm_nonlin", f"Append({gates}, {own.earlier('c_trunc')}{mask})")
    cell, shown = layer.part_of("c", both, 0, cells), layer.part_of("m", both, cells, cells)
    projected = layer.node("rp", "W_rp", shown)
    state = layer.node("cr_trunc", "cr_trunc", f"Append({cell}, {layer.part_of('r', projected, 0, own.recurrent)})")
    layer.part_of("c_trunc", state, 0, cells)
    layer.part_of("r_trunc", state, cells, own.recurrent)
    own.finish(projected, "rp_batchnorm")


def plain(layer: Layer) -> None:
    """The same function from a component for each operation."""
    own = _Lstm.of(layer)
    cells, affine = own.cells, own.l2 | layer.options("ng-affine-options", "max-change=0.75")
    peephole = {"param-mean": 0.0, "param-stddev": 1.0} | own.l2
    peephole |= layer.options("ng-per-element-scale-options", "max-change=0.75")
    repair = {"self-repair-scale": layer.keys.take("self-repair-scale-nonlinearity", float, 1e-5)}
    per_frame = layer.keys.take("dropout-per-frame", bool, False)
    for gate in "ifoc":
        widths = {"input-dim": layer.width + own.recurrent, "output-dim": cells}
        layer.component(f"W_{gate}.xr", "NaturalGradientAffine", affine | widths)
        if gate != "c":
            layer.component(f"w_{gate}.c", "NaturalGradientPerElementScale", peephole, dim=cells)
    for part in "ifogh":
        layer.component(part, "Tanh" if part in "gh" else "Sigmoid", repair, dim=cells)
    if own.dropout is not None:
        layer.component("dropout", "Dropout", dim=cells, dropout_proportion=own.dropout, dropout_per_frame=per_frame)
    for part in ("c1", "c2", "m"):
        layer.component(part, "ElementwiseProduct", input_dim=2 * cells, output_dim=cells)
    layer.component("c", "BackpropTruncation", own.truncation, dim=cells)

    reads, gates = f"Append({layer.output}, {own.earlier('r_t')})", {}
    cell = layer.node("c_t", "c", f"Sum({layer.named('c1_t')}, {layer.named('c2_t')})")
    for gate in "ifo":
        given = layer.node(f"{gate}1_t", f"W_{gate}.xr", reads)
        seen = layer.node(f"{gate}2_t", f"w_{gate}.c", cell if gate == "o" else own.earlier("c_t"))
        opened = layer.node(f"{gate}_t" if own.dropout is None else f"{gate}_predrop_t", gate, f"Sum({given}, {seen})")
        gates[gate] = opened if own.dropout is None else layer.node(f"{gate}_t", "dropout", opened)
    squashed = layer.node("h_t", "h", cell)
    news = layer.node("g_t", "g", layer.node("g1_t", "W_c.xr", reads))
    layer.node("c1_t", "c1", f"Append({gates['f']}, {own.earlier('c_t')})")
    layer.node("c2_t", "c2", f"Append({gates['i']}, {news})")
    shown = layer.node("m_t", "m", f"Append({gates['o']}, {squashed})")
    layer.component("W_rp.m", "NaturalGradientAffine", affine, input_dim=cells, output_dim=own.projection)
    layer.component("r", "BackpropTruncation", own.truncation, dim=own.recurrent)
    projected = layer.node("rp_t", "W_rp.m", shown)
    layer.node("r_t", "r", layer.part_of("r_t_preclip", projected, 0, own.recurrent))
    own.finish(projected, "rp_t_batchnorm")
