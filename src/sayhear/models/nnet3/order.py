"""The order in which a network's nodes can be computed, and the frames for which each has a value."""

from __future__ import annotations

import graphlib
import math
from collections.abc import Mapping

from sayhear.models.nnet3.descriptors import Blocks, Term

Wiring = Mapping[str, Blocks]  # what each node reads; the network's inputs read nothing
Margins = tuple[float, float]  # frames that a node loses at the start and at the end of the input


def terms(blocks: Blocks) -> list[Term]:
    return [term for block in blocks for term in block]


def _sorted(needs: Mapping[str, set[str]]) -> list[str]:
    try:
        return list(graphlib.TopologicalSorter({name: sorted(own) for name, own in needs.items()}).static_order())
    except graphlib.CycleError as error:
        raise ValueError(f"{error.args[1][0]} depends on itself; a recurrence needs IfDefined(Offset(...))") from None


def _sources(wiring: Wiring, name: str) -> set[str]:
    found, waiting = set[str](), [name]
    while waiting:
        new = {term.node for term in terms(wiring[waiting.pop()])} - found
        found |= new
        waiting += new
    return found


def stages(wiring: Wiring, output: str) -> list[list[str]]:
    """All that `output` needs, in order. Nodes that feed one another across time are one stage."""
    sources = {name: _sources(wiring, name) for name in sorted(_sources(wiring, output) | {output})}
    leader = {name: min([name, *(other for other in own if name in sources[other])]) for name, own in sources.items()}
    needs: dict[str, set[str]] = {first: set() for first in leader.values()}
    now: dict[str, dict[str, set[str]]] = {first: {} for first in needs}
    for name, first in leader.items():
        read = terms(wiring[name])
        needs[first] |= {leader[term.node] for term in read} - {first}
        now[first][name] = {term.node for term in read if leader[term.node] == first and not term.offset}
    return [_sorted(now[first]) for first in _sorted(needs)]


def margins(wiring: Wiring, names: list[str], input_name: str) -> dict[str, Margins]:
    """A node that needs no frame of the input has a value everywhere, so it loses minus infinity."""
    required = {name: [t for t in terms(wiring[name]) if not (t.optional or t.timeless)] for name in names}
    found: dict[str, Margins] = {}
    for name in _sorted({name: {term.node for term in own} for name, own in required.items()}):
        least = 0 if name == input_name else -math.inf
        found[name] = (
            max([least, *(found[term.node][0] - term.offset for term in required[name])]),
            max([least, *(found[term.node][1] + term.offset for term in required[name])]),
        )
    return found
