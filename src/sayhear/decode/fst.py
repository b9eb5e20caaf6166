"""Opening an OpenFst file. The decoder trusts every number in it, so they are checked first."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from sayhear.base.errors import SayhearError, kaldi_library

_MAGIC, _SYMBOL_TABLES, _ALIGNED, _ALIGNMENT, _ARCS_AT_ONCE = 2125659606, 3, 4, 16, 1 << 20
_ARC = np.dtype([("input", "<i4"), ("output", "<i4"), ("weight", "<f4"), ("next", "<i4")])
_STATE = np.dtype([("weight", "<f4"), ("first", "<u4"), ("arcs", "<u4"), ("no_input", "<u4"), ("no_output", "<u4")])
_HEADER, _VECTOR_STATE = struct.Struct("<iiQqqq"), struct.Struct("<fq")

Bytes = npt.NDArray[np.uint8]


def _const_arcs(content: Bytes, at: int, states: int, arcs: int, aligned: bool) -> Iterator[npt.NDArray[Any]]:
    at += -at % _ALIGNMENT * aligned
    table = np.frombuffer(content, _STATE, states, at)
    at += table.nbytes + -(at + table.nbytes) % _ALIGNMENT * aligned
    found, ends = np.frombuffer(content, _ARC, arcs, at), table["arcs"].cumsum()
    whole = ends[-1] == arcs and np.array_equal(ends - table["arcs"], table["first"])
    if not whole or table["no_input"].sum() != arcs - np.count_nonzero(found["input"]):
        raise ValueError
    yield from (found[first : first + _ARCS_AT_ONCE] for first in range(0, arcs, _ARCS_AT_ONCE))


def _vector_arcs(content: Bytes, at: int, states: int) -> Iterator[npt.NDArray[Any]]:
    held, view = bytearray(), content.data
    for state in range(states):
        count, at = _VECTOR_STATE.unpack_from(view, at)[1], at + _VECTOR_STATE.size
        if not 0 <= count * _ARC.itemsize <= len(content) - at:
            raise ValueError
        held += view[at : (at := at + count * _ARC.itemsize)]
        if held and (len(held) > _ARCS_AT_ONCE or state == states - 1):
            yield np.frombuffer(bytes(held), _ARC)
            held.clear()
    if at != len(content):
        raise ValueError


def _checked(content: Bytes) -> tuple[str, int]:
    """The library's class for the file, and its highest input label."""
    for kind in (b"const", b"vector"):
        opening = struct.pack("<ii", _MAGIC, len(kind)) + kind + struct.pack("<i", 8) + b"standard"
        if content[: len(opening)].tobytes() == opening:
            break
    else:
        raise ValueError
    version, flags, _, start, states, arcs = _HEADER.unpack_from(content.data, len(opening))
    if flags & _SYMBOL_TABLES or not 0 <= start < states or arcs < 0:
        raise ValueError
    at, aligned, highest = len(opening) + _HEADER.size, version == 1 or bool(flags & _ALIGNED), 0
    for some in (
        _const_arcs(content, at, states, arcs, aligned) if kind == b"const" else _vector_arcs(content, at, states)
    ):
        if (
            min(some["input"].min(), some["next"].min()) < 0
            or some["next"].max() >= states
            or np.isnan(some["weight"]).any()
        ):
            raise ValueError
        highest = max(highest, int(some["input"].max()))
    return f"Std{kind.decode().title()}Fst", highest


def read_fst(path: Path) -> tuple[Any, int]:
    """The graph, and its highest input label."""
    try:
        kind, highest = _checked(np.asarray(np.memmap(path, np.uint8, "r")))
        fst = getattr(kaldi_library("kaldifst"), kind).read(str(path))
    except (ValueError, OverflowError, struct.error):
        fst = None
    if fst is None:
        raise SayhearError(f"{path}: is damaged or no decoding graph; make it again with utils/mkgraph.sh")
    return fst, highest
