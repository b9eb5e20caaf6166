"""Descriptors, which say what each node reads, and the order of computation that follows from them.

Every descriptor reduces to blocks that are concatenated, each of which is a sum of terms.
"""

from __future__ import annotations

import graphlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

_MAX_NESTING, _MAX_OFFSET = 50, 10_000


@dataclass(frozen=True)
class Term:
    node: str
    offset: int = 0
    scale: float = 1.0
    optional: bool = False  # zero where the node has no value, as before a recurrence's first frame
    timeless: bool = False  # one value for the whole chunk, as an i-vector has


Blocks = list[list[Term]]


def arguments(text: str) -> list[str]:
    """Split at the commas that are outside brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if not 0 <= depth <= _MAX_NESTING:
            raise ValueError(f"the brackets of '{text[:60]}' do not match; correct them")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]


def shifted(blocks: Blocks, frames: int) -> Blocks:
    if abs(frames) > _MAX_OFFSET:
        raise ValueError(f"an offset of {frames} frames is too far; keep it within {_MAX_OFFSET}")
    return [[replace(term, offset=term.offset + frames) for term in block] for block in blocks]


def parse(text: str) -> Blocks:
    """Raises ValueError, with the fix, if the descriptor is malformed or not supported."""
    text = text.strip()
    if re.fullmatch(r"[A-Za-z_][\w.-]*", text):
        return [[Term(text)]]
    if not (call := re.fullmatch(r"(\w+)\s*\((.*)\)", text, re.DOTALL)):
        raise ValueError(f"'{text[:60]}' is neither a node's name nor a descriptor; correct it")
    match call[1], arguments(call[2]):
        case "Append", parts:
            return [block for part in parts for block in parse(part)]
        case "Sum", [first, second] if len(left := parse(first)) == len(right := parse(second)):
            return [first_terms + second_terms for first_terms, second_terms in zip(left, right, strict=True)]
        case "Offset", ([inner, frames] | [inner, frames, "0"]) if re.fullmatch(r"[+-]?\d{1,9}", frames):
            return shifted(parse(inner), int(frames))
        case "Scale", [factor, inner] if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?", factor):
            return [[replace(term, scale=term.scale * float(factor)) for term in block] for block in parse(inner)]
        case "IfDefined", [inner]:
            return [[replace(term, optional=True) for term in block] for block in parse(inner)]
        case "ReplaceIndex", [inner, "t", "0"]:
            return [[replace(term, timeless=True) for term in block] for block in parse(inner)]
    raise ValueError(
        f"'{text[:60]}' is not supported; the descriptors are Append, Sum, Offset, Scale, IfDefined and "
        "ReplaceIndex(NODE, t, 0)"
    )


def terms(blocks: Blocks) -> list[Term]:
    return [term for block in blocks for term in block]


Wiring = Mapping[str, Blocks]  # what each node reads; the network's inputs read nothing
Margins = tuple[float, float]  # the frames at the start and at the end of the input for which a node has no value
_UNBOUNDED = (-math.inf, -math.inf)  # the margins of a node that needs no frame of the input


@dataclass(frozen=True)
class NodeGroup:
    """A single node, or the nodes of one recurrence in the order in which a time step computes them."""

    names: list[str]
    reads: list[Term]
    results: list[str]  # the nodes that later groups read
    delay: int  # the frames that a recurrence can compute at once; negative if it runs backwards, 0 for a single node
    margins: Margins

    @property
    def unbounded(self) -> bool:
        return self.margins == _UNBOUNDED


def _sorted(needs: Mapping[str, set[str]]) -> list[str]:
    sorter = graphlib.TopologicalSorter({name: sorted(needed) for name, needed in needs.items()})
    try:
        return list(sorter.static_order())
    except graphlib.CycleError as error:
        raise ValueError(f"{error.args[1][0]} depends on itself; a recurrence needs IfDefined(Offset(...))") from None


def _ancestors(wiring: Wiring, name: str) -> set[str]:
    found: set[str] = set()
    waiting = [name]
    while waiting:
        new = {term.node for term in terms(wiring[waiting.pop()])} - found
        found |= new
        waiting += new
    return found


def _ordered_groups(wiring: Wiring, output: str) -> list[list[str]]:
    """The strongly connected components of the graph. Each is identified by the first of its nodes' names."""
    ancestors = {name: _ancestors(wiring, name) for name in sorted(_ancestors(wiring, output) | {output})}
    group_of = {name: min([name, *(node for node in ancestors[name] if name in ancestors[node])]) for name in ancestors}
    between: dict[str, set[str]] = {group: set() for group in group_of.values()}
    within: dict[str, dict[str, set[str]]] = {group: {} for group in between}
    for name, group in group_of.items():
        reads = terms(wiring[name])
        between[group] |= {group_of[term.node] for term in reads} - {group}
        within[group][name] = {term.node for term in reads if group_of[term.node] == group and not term.offset}
    return [_sorted(within[group]) for group in _sorted(between)]


def _margins(wiring: Wiring, names: list[str], input_name: str) -> dict[str, Margins]:
    required = {name: [term for term in terms(wiring[name]) if not (term.optional or term.timeless)] for name in names}
    margins: dict[str, Margins] = {}
    for name in _sorted({name: {term.node for term in reads} for name, reads in required.items()}):
        least = 0 if name == input_name else -math.inf
        margins[name] = (
            max([least, *(margins[term.node][0] - term.offset for term in required[name])]),
            max([least, *(margins[term.node][1] + term.offset for term in required[name])]),
        )
    return margins


def _delay(names: list[str], reads: list[Term], margins: Mapping[str, Margins]) -> int:
    delays = {-term.offset for term in reads if term.node in names} - {0}
    bounded = {margins[name] for name in names} - {_UNBOUNDED}
    if delays and (min(delays) * max(delays) < 0 or len(bounded) != 1):
        raise ValueError(f"{names[0]}: this recurrence is not supported; it must run one way, over the same frames")
    return math.gcd(*delays) * (-1 if min(delays, default=0) < 0 else 1)


def node_groups(wiring: Wiring, input_name: str, output: str) -> list[NodeGroup]:
    """The nodes that `output` needs, in an order in which they can be computed. The output comes last."""
    ordered = _ordered_groups(wiring, output)
    margins = _margins(wiring, [name for names in ordered for name in names], input_name)
    if input_name not in margins or margins[output] == _UNBOUNDED:
        raise ValueError(f"its output does not need its {input_name}; correct the descriptors")
    read_outside = {
        term.node for names in ordered for name in names for term in terms(wiring[name]) if term.node not in names
    }
    groups = []
    for names in ordered:
        reads = [term for name in names for term in terms(wiring[name])]
        results = [name for name in names if name in read_outside]
        delay = _delay(names, reads, margins)
        groups.append(NodeGroup(names, reads, results, delay, max(margins[name] for name in names)))
    return groups
