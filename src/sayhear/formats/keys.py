"""Reading a foreign config so that every key ends up mapped, ignored for a stated reason, or refused."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from sayhear.base.errors import suggest
from sayhear.base.schema import Config, explain

C = TypeVar("C", bound=Config)

_PLACEHOLDERS = ("???", "??")


@dataclass
class Findings:
    """What reading one config turned up. Each entry starts with the user's own key."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    ignored: dict[str, str] = field(default_factory=dict)  # key -> why it has no effect


class Section:
    """One mapping of a foreign config. It records which keys were read, and `finish` reports the rest as unknown."""

    def __init__(self, values: Mapping[str, Any], path: str, findings: Findings) -> None:
        self.values, self.path, self.findings = values, path, findings
        self.known: set[str] = set()

    def key(self, name: str) -> str:
        return ".".join(part for part in (self.path, name) if part)

    def error(self, name: str, message: str) -> None:
        self.findings.errors.append(f"{self.key(name)}: {message}")

    def warn(self, name: str, message: str) -> None:
        self.findings.warnings.append(f"{self.key(name)}: {message}")

    def is_placeholder(self, name: str) -> bool:
        value = self.values.get(name)
        return isinstance(value, str) and value in _PLACEHOLDERS

    def given(self, name: str) -> bool:
        """Whether the key holds a value: it is there, not null and not `???`."""
        self.known.add(name)
        return self.values.get(name) is not None and not self.is_placeholder(name)

    def take(self, name: str, kind: Any, default: Any = None, *, fillable: bool = False) -> Any:
        """The value, checked against the type `kind`, or `default` if it is absent, null or wrong.

        `???` is an error unless the key is `fillable`, which means that the caller can do without it.
        """
        if not self.given(name):
            if self.is_placeholder(name) and not fillable:
                self.error(name, f"a value is required; add {self.key(name)}=VALUE to the command")
            return default
        try:
            return TypeAdapter(kind).validate_python(self.values[name])
        except ValidationError as error:
            expected = error.errors()[0]["msg"].replace("Input should", "should")
            self.error(name, f"{expected}, but is {self.values[name]!r:.60}")
            return default

    def require(self, *names: str) -> None:
        """Refuse the absence of keys that have no default. Keys that hold `???` are reported by `take`."""
        for name in names:
            if not self.given(name) and not self.is_placeholder(name):
                self.error(name, "a value is required; add this key")

    def section(self, name: str) -> Section:
        """The mapping under `name`; an empty one if there is none."""
        return Section(self.take(name, dict[str, Any], {}), self.key(name), self.findings)

    def ignore(self, reason: str, *names: str) -> None:
        """Accept keys that have no effect here, and record why."""
        for name in names:
            if self.given(name):
                self.findings.ignored[self.key(name)] = reason

    def only(self, name: str, allowed: tuple[Any, ...], fix: str) -> None:
        """Refuse any value but the `allowed` ones, because it would change the numbers."""
        if self.given(name) and self.values[name] not in allowed:
            self.error(name, f"{self.values[name]!r:.60} is not supported; {fix}")

    def build(self, config: type[C], keys: Mapping[str, str], values: Mapping[str, Any] = {}) -> C | None:
        """Make `config`, or return None after an error.

        `keys` maps our fields to foreign keys, which are copied where given. A field in `values` takes that value
        instead, and its key only names it in errors.
        """
        fields = {ours: self.take(theirs, Any) for ours, theirs in keys.items() if ours not in values}
        given = {name: value for name, value in fields.items() if value is not None}
        try:
            return config.model_validate(given | dict(values))
        except ValidationError as error:
            for path, message in explain(config, error):
                ours, _, rest = path.partition(".")
                theirs = keys.get(ours, ours)
                if not self.is_placeholder(theirs):
                    self.error(f"{theirs}.{rest}" if rest else theirs, message)
            return None

    def unasked(self) -> set[str]:
        return self.values.keys() - self.known

    def finish(self) -> None:
        for name in self.values:
            if name not in self.known:
                self.error(str(name), f"unknown key; {suggest(name, self.known)}")
