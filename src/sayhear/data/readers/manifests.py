"""JSON listings: NeMo manifests, plain or tarred, audiofolder metadata and Lhotse cuts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sayhear.audio import AudioSource
from sayhear.base.errors import SayhearError
from sayhear.base.text_files import TextFile
from sayhear.data.corpus import Columns
from sayhear.data.limits import Fault
from sayhear.data.readers import lhotse
from sayhear.data.readers.archives import Shards, tars_in
from sayhear.data.readers.fields import seconds_in
from sayhear.data.readers.index import Found, Row, problem_at
from sayhear.data.readers.jsonlines import Batch, Numbered
from sayhear.data.readers.keys import JsonListing
from sayhear.data.readers.locate import Locator
from sayhear.data.readers.plain import plain_runs
from sayhear.data.readers.records import RowMaker, audio_named
from sayhear.data.readers.request import Request
from sayhear.data.readers.roles import Roles

SHARDED_MANIFESTS = "sharded_manifests"
TARRED_MANIFEST = "tarred_audio_manifest.json"
_SPECIAL_KEYS = {"_skipme", "supervisions", "tracks"}


class ManifestReader:
    """Reads the manifests of one corpus, which may share their tars."""

    def __init__(
        self, tars: Sequence[Path], parse_line: Callable[[str], Mapping[str, Any]] | None, skip_unlisted: bool
    ) -> None:
        self._given = Shards(tars) if tars else None
        self._parse_line, self._skip_unlisted = parse_line, skip_unlisted
        self._found: dict[Path, Shards | None] = {}

    def _shards_for(self, manifest: Path, first: Mapping[str, Any], roles: Roles, locator: Locator) -> Shards | None:
        """The tars that hold a manifest's audio, judged by its first row."""
        if self._given:
            return self._given
        folder = manifest.parent.resolve()
        folder = folder.parent if folder.name == SHARDED_MANIFESTS else folder
        name = audio_named(first, roles)
        if "shard_id" not in first and ("/" in name or "\\" in name or locator.exists(name)):
            return None
        if folder not in self._found:
            self._found[folder] = Shards(tars) if (tars := tars_in(folder)) else None
        if "shard_id" in first and not self._found[folder] and not locator.exists(name):
            raise SayhearError(
                f"{manifest}: its rows have a shard_id, but there are no tars in {folder}; "
                "put them there, or name them with tarred_audio_filepaths"
            )
        return self._found[folder]

    @staticmethod
    def _tarred_row(record: Mapping[str, Any], roles: Roles, line: int, shards: Shards, maker: RowMaker) -> Row:
        shard = str(record.get("shard_id"))
        number = int(shard) if shard.isdecimal() and len(shard) < 19 else None
        row = maker.row(record, roles, line, lambda name: shards.source(name, number))
        if "listed_duration" in record:
            row.seconds = seconds_in(record["listed_duration"], "listed_duration")
        return row

    def read(self, file: TextFile, request: Request) -> Found:
        locator = Locator.beside(file.path)
        listing = JsonListing(file, locator, request, self._parse_line)
        maker = RowMaker(file.name, locator, request.encoding)
        shards, decided, skipped = None, False, 0

        @functools.cache
        def shar() -> Shards:
            tar = file.path.with_name(file.path.name.replace("cuts", "recording", 1).split(".json")[0] + ".tar")
            if not tar.is_file():
                raise Fault("missing-audio", f"the cut's audio belongs in {tar}, which is absent; restore it")
            return Shards([tar])

        def in_shar(name: str) -> AudioSource:
            return shar().source(f"{name}.flac", None)

        def in_order() -> Iterator[Columns | Numbered]:
            for item in listing.wanted_items():
                if not isinstance(item, Batch):
                    yield item
                    continue
                # The first row goes alone, because it decides whether the audio lies in tars.
                yield item.lines[0], item.records[0]
                lines, records = item.lines[1:], item.records[1:]
                keys = tuple({key: None for record in records for key in record})
                runs: Iterable[Columns | int] = range(len(lines))
                if records and decided and not shards and _SPECIAL_KEYS.isdisjoint(keys):
                    runs = plain_runs(file.name, lines, records, locator, listing.roles_for(keys, lines, records))
                for run in runs:
                    yield (lines[run], records[run]) if isinstance(run, int) else run

        for item in in_order():
            if isinstance(item, dict):
                yield item
                continue
            line, record = item
            try:
                if isinstance(record, Fault):
                    raise record
                if record.get("_skipme"):
                    skipped += 1
                    continue
                if lhotse.is_cut(record):
                    yield from lhotse.rows_of_cut(record, file.name, line, locator, in_shar)
                    continue
                if not decided and lhotse.is_half_of_cuts(record) and "audio_filepath" not in record:
                    raise SayhearError(
                        f"{file.name}: holds Lhotse recordings or supervisions; join them with "
                        "`lhotse cut simple -r RECORDINGS -s SUPERVISIONS CUTS` and give the cuts"
                    )
                roles = listing.roles_for(tuple(record), [line], [record])
                if not decided:
                    shards, decided = self._shards_for(file.path, record, roles, locator), True
                yield self._tarred_row(record, roles, line, shards, maker) if shards else maker.row(record, roles, line)
            except Fault as fault:
                yield problem_at(file.name, line, fault)
        yield listing.origin()
        yield from listing.warnings
        if skipped:
            yield f"{file.name}: {skipped} rows are marked _skipme and are left out"
        yield from locator.warnings(file.name)

    def warnings(self) -> Iterator[str]:
        """What is known about the tars once every manifest has been read."""
        for shards in filter(None, (self._given, *self._found.values())):
            yield from shards.warnings(unlisted=not self._skip_unlisted, every_tar=shards is self._given)
