"""What the keys of a JSON listing mean, and which of its objects belong to the wanted split."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress, islice

from sayhear.base.errors import SayhearError
from sayhear.base.text_files import TextFile
from sayhear.data.limits import Fault
from sayhear.data.listing import Origin
from sayhear.data.readers import lhotse
from sayhear.data.readers.audit import audit
from sayhear.data.readers.jsonlines import Batch, Numbered, records_in
from sayhear.data.readers.locate import Locator
from sayhear.data.readers.request import Request
from sayhear.data.readers.roles import Roles, named_roles, require_columns
from sayhear.data.readers.sample import SAMPLE_ROWS, Record, Sample, cell_text

_MAX_KEY_SETS = 1024


def _objects(items: Iterable[Batch | Numbered]) -> Iterator[tuple[int, Record]]:
    for item in items:
        if isinstance(item, Batch):
            yield from zip(item.lines, item.records, strict=True)
        elif not isinstance(item[1], Fault):
            yield item[0], item[1]


def _sample(file: TextFile, rows: Iterable[tuple[int, Record]], locator: Locator) -> Sample:
    plain = [row for row in islice(rows, SAMPLE_ROWS) if not lhotse.is_cut(row[1]) and not row[1].get("_skipme")]
    names = dict.fromkeys(key for _, record in plain for key in record if isinstance(key, str))
    return Sample(file.name, plain, list(names), locator)


class JsonListing:
    """The keys are judged by the first objects. One that turns up later is judged by the objects that have it."""

    def __init__(
        self, file: TextFile, locator: Locator, request: Request, parse_line: Callable[[str], Record] | None = None
    ) -> None:
        self._file, self._locator, self._request, self._parse_line = file, locator, request, parse_line
        self._rest, self._head = records_in(file, parse_line), list[Batch | Numbered]()
        for item in self._rest:
            self._head.append(item)
            if (isinstance(item, Batch) and len(item.lines) >= SAMPLE_ROWS) or len(self._head) >= SAMPLE_ROWS:
                break
        self.sample = _sample(file, _objects(self._head), locator)
        self.warnings: list[str] = []
        self._by_keys: dict[tuple[str, ...], Roles] = {}

    @functools.cached_property
    def _roles(self) -> Roles:
        if self.sample.records:
            require_columns(self.sample, self._request.columns)
        return self._judged(self.sample)

    def _judged(self, sample: Sample) -> Roles:
        roles = named_roles(sample, self._request.columns)
        if not any(lhotse.is_half_of_cuts(record) and "audio" not in roles.columns for record in sample.records):
            audit(sample, roles, self._request.need_text and (sample is self.sample or "text" in roles.columns))
        return roles

    def roles_for(self, keys: tuple[str, ...], lines: Sequence[int], records: Sequence[Record]) -> Roles:
        """The roles of `keys`, which are those of `records`."""
        if roles := self._by_keys.get(keys):
            return roles
        names, roles = [key for key in keys if isinstance(key, str)], self._roles
        if new := set(names).difference(self.sample.names):
            rows = (row for row in zip(lines, records, strict=True) if not new.isdisjoint(row[1]))
            later = self._judged(_sample(self._file, rows, self._locator))
            if "split" in later.columns and later.columns["split"] in new:
                key = later.columns["split"]
                raise SayhearError(f"{self._file.name}: only later rows have '{key}'; give every row its split")
            roles = replace(later, columns=roles.columns | later.columns, units=roles.units | later.units)
        if len(self._by_keys) == _MAX_KEY_SETS:
            self._by_keys.clear()
        return self._by_keys.setdefault(keys, roles.for_keys(names))

    def wanted_items(self) -> Iterator[Batch | Numbered]:
        items = chain(self._head, self._rest)
        if not (key := self._roles.columns.get("split")):
            yield from items
            return
        every = _objects(records_in(self._file, self._parse_line))
        counts = Counter(cell_text(record.get(key)) for _, record in every)
        wanted, self.warnings = self._request.splits.rows(self._file.name, counts)
        for item in items:
            if isinstance(item, Batch):
                if any(keep := [cell_text(record.get(key)) in wanted for record in item.records]):
                    yield Batch(list(compress(item.lines, keep)), list(compress(item.records, keep)))
            elif isinstance(item[1], Fault) or cell_text(item[1].get(key)) in wanted:
                yield item

    def origin(self) -> Origin:
        return self._roles.origin(self._file, "JSON", self.sample.names, self._request.splits.chosen)
