"""YAML configs as Hydra users write them: anchors, `${references}`, `???` and KEY=VALUE overrides.

Only plain values are ever built, so a config cannot run code.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import InterpolationToMissingValueError, OmegaConfBaseException

from sayhear.base.errors import SayhearError, suggest
from sayhear.base.text_files import unicode_encoding_of

MISSING = "???"
MAX_BYTES, MAX_DEPTH, MAX_VALUES = 16 << 20, 50, 500_000

Tree = dict[str, Any]

_CULPRITS = {
    "\t": "indent with spaces, not tabs",
    "\u00a0": "replace the no-break space there with a plain one",
    "```": "remove the ``` lines",
}
# What Hydra and NeMo add to OmegaConf's own. Adding zero refuses text, which `*` would repeat.
_RESOLVERS: dict[str, Callable[..., Any]] = {
    "now": lambda pattern: time.strftime(pattern),
    "multiply": lambda first, second: (first + 0) * (second + 0),
    "sum": lambda first, second: first + 0 + second,
}
_REFERENCE = re.compile(r"\$\{\s*([\w.\[\]-]+)\s*\}")
_OVERRIDE = re.compile(r"(\+\+|\+|~)?([^=\s+~][^=\s]*)(?:=(.*))?", re.DOTALL)


def decode(content: bytes, source: object) -> str:
    try:
        return content.decode(unicode_encoding_of(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise SayhearError(f"{source}:{line}: is not UTF-8 text; save it as UTF-8, or give a YAML config") from None


def _check_size(text: str, source: object) -> None:
    """Check the depth, the tags and what aliases would expand to, on the flat stream of events.

    OmegaConf limits aliases too, but only after libyaml has built the tree, which very deep nesting can crash.
    """
    anchors: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    count = 0
    for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        where = f"{source}:{event.start_mark.line + 1}" if event.start_mark else source
        if (tag := getattr(event, "tag", None)) and "python" in tag:
            raise SayhearError(f"{where}: the tag {tag} would run Python code; write a plain value")
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            anchors[anchor] = count - before
        count += anchors.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MAX_DEPTH:
            raise SayhearError(f"{where}: nested more than {MAX_DEPTH} levels deep; flatten it")
        if count > MAX_VALUES:
            raise SayhearError(f"{where}: expands to over {MAX_VALUES:,} values; remove the repeated aliases")


def _syntax_error(error: yaml.MarkedYAMLError, text: str, source: object) -> SayhearError:
    mark = error.problem_mark or error.context_mark
    line = mark.line + 1 if mark else 1
    nearby = "".join(text.splitlines()[max(line - 2, 0) : line])
    fixes = (fix for culprit, fix in _CULPRITS.items() if culprit in nearby)
    fix = next(fixes, "check the indentation, colons and quotes there")
    return SayhearError(f"{source}:{line}: not valid YAML ({error.problem}); {fix}")


def _bad_value(source: object, error: OmegaConfBaseException) -> SayhearError:
    return SayhearError(f"{source}: {error.full_key}: {str(error).splitlines()[0]}; correct that value")


def parse(text: str, source: object) -> Tree:
    """The mapping in `text`, with references not yet resolved."""
    try:
        _check_size(text, source)
        tree = OmegaConf.to_container(OmegaConf.create(text, max_yaml_expanded_nodes=None))
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, source) from None
    except OmegaConfBaseException as error:
        raise _bad_value(source, error) from None
    except (yaml.YAMLError, AssertionError, ValueError, OSError, RecursionError):
        tree = None
    if not isinstance(tree, dict) or not any(value is not None for value in tree.values()):
        raise SayhearError(f"{source}: holds no 'key: value' settings; give a YAML config")
    return {str(key): value for key, value in tree.items()}


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise SayhearError(f"{path}: is over {MAX_BYTES >> 20} MB, so it is no config; give a YAML config")
    return decode(content, path)


def read(path: Path) -> Tree:
    return parse(read_text(path), path)


def dump(tree: Mapping[str, Any]) -> str:
    """YAML that `parse` and `resolve` turn back into `tree`."""

    def escaped(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: escaped(item) for key, item in value.items()}
        if isinstance(value, list):
            return [escaped(item) for item in value]
        if not isinstance(value, str):
            return value
        spelt = value.encode(errors="backslashreplace").decode()  # a path need not be UTF-8, but YAML must
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", spelt)

    return OmegaConf.to_yaml(escaped(tree))


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Tree:
    result = dict(base)
    for key, value in changes.items():
        both = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both else value
    return result


def _parts(key: str) -> list[str]:
    return [part for part in re.split(r"[.\[\]]", key) if part]


def _slot(node: Any, part: str) -> str | int | None:
    """How `node` is indexed by `part`, if it holds that."""
    if isinstance(node, list):
        return int(part) if re.fullmatch(r"-?[0-9]{1,9}", part) and -len(node) <= int(part) < len(node) else None
    return part if isinstance(node, dict) and part in node else None


def _assign(tree: Tree, key: str, value: Any, prefix: str) -> str | None:
    """Apply one override. Returns what is wrong with it, if anything."""
    node: Any = tree
    parts = _parts(key)
    for depth, part in enumerate(parts, 1):
        slot, is_last = _slot(node, part), depth == len(parts)
        if slot is None:
            parent = ".".join(parts[: depth - 1])
            if isinstance(node, list):
                return f"{parent} is a list of {len(node)}; give a position from 0"
            if not isinstance(node, dict):
                return f"{parent} is a single value with no keys; set {parent} itself"
            if prefix == "~":
                return f"cannot be deleted, as the config has no such key; {suggest(part, map(str, node))}"
            slot = part
            node[slot] = None
        elif is_last and prefix == "+" and node[slot] not in (None, MISSING) and not isinstance(value, dict):
            return f"is already in the config; write {key}=... or ++{key}=... to change it"
        if not is_last:
            if node[slot] is None or node[slot] == MISSING:
                node[slot] = {}
            node = node[slot]
        elif prefix == "~":
            del node[slot]
        else:
            both = isinstance(value, dict) and isinstance(node[slot], dict)
            node[slot] = merged(node[slot], value) if both else value
    return None


def apply_overrides(tree: Tree, overrides: Iterable[str] | Mapping[str, Any]) -> list[str]:
    """Change `tree` in place and return the mistakes. Misspelt keys are for the tree's reader to find."""
    mistakes = []
    for override in overrides:
        match = _OVERRIDE.fullmatch(override)
        if match is None or not _parts(match[2]):
            mistakes.append(f"'{override}': is no override; write KEY=VALUE")
            continue
        prefix, key, written = match[1] or "", match[2], match[3]
        if isinstance(overrides, Mapping):
            value = overrides[override]
            value = str(value) if isinstance(value, Path) else value
        elif written is None and prefix != "~":
            mistakes.append(f"'{override}': has no value; write {key}=VALUE")
            continue
        else:
            try:
                value = _value(written or "")
            except SayhearError:
                mistakes.append(f"{key}: {written!r:.60} is not a YAML value; check its brackets and quotes")
                continue
        if fault := _assign(tree, key, value, prefix):
            mistakes.append(f"{key}: {fault}")
    return mistakes


def _value(written: str) -> Any:
    if written[:1] in ("[", "{"):
        # Hydra needs no space after a colon, and takes a reference in a list without quotes.
        written = re.sub(r"([{,]\s*\w+):(?=\S)", r"\1: ", written)
        written = re.sub(r"(?<=[\[,\s])(\$\{[\w.]+\})", r'"\1"', written)
    elif written[:1] not in ("'", '"') and not re.fullmatch(r"[\w.+-]+|~", written):
        return written
    return written if written == "-" else parse(f"is: a value\nvalue: {written}", "")["value"]


def _expanded_size(tree: Tree, path: tuple[str, ...], value: Any, sizes: dict[tuple[str, ...], int]) -> int:
    """How much `value` grows to once its references are followed, without following any twice."""
    if path not in sizes:
        sizes[path] = size = 1
        if isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            size += sum(_expanded_size(tree, (*path, str(key)), item, sizes) for key, item in items)
        elif isinstance(value, str):
            size += len(value) // 100
            for reference in _REFERENCE.findall(value):
                dots = len(reference) - len(reference.lstrip("."))
                target = (*(path[:-dots] if dots else ()), *_parts(reference))
                node: Any = tree
                for part in target:
                    node = None if (slot := _slot(node, part)) is None else node[slot]
                size += _expanded_size(tree, target, node, sizes)
        sizes[path] = size
    return sizes[path]


def resolve(tree: Tree, source: object, keys: Iterable[str] | None = None) -> tuple[Tree, list[str]]:
    """`tree`, or only its `keys`, with references followed, and the mistakes. One to `???` becomes `???`."""
    mistakes: list[str] = []
    for name, resolver in _RESOLVERS.items():
        if not OmegaConf.has_resolver(name):
            OmegaConf.register_resolver(name, resolver)

    def walk(plain: Any, node: DictConfig | ListConfig, key: Any, path: str) -> Any:
        if isinstance(plain, dict):
            return {k: walk(item, node[key], k, f"{path}.{k}".lstrip(".")) for k, item in plain.items()}
        if isinstance(plain, list):
            return [walk(item, node[key], k, f"{path}.{k}") for k, item in enumerate(plain)]
        if not (isinstance(plain, str) and "${" in plain):
            return plain
        try:
            value = node[key]
            return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
        except InterpolationToMissingValueError:
            return MISSING
        except (OmegaConfBaseException, RecursionError) as error:
            mistakes.append(f"{path}: cannot follow {plain} ({str(error).splitlines()[0]}); correct the reference")
            return None

    try:
        if _expanded_size(tree, (), tree, {}) > MAX_VALUES:
            raise SayhearError(f"{source}: its references expand to over {MAX_VALUES:,} values; remove repeated ones")
        root = OmegaConf.create(tree, flags={"allow_objects": True})
    except RecursionError:
        raise SayhearError(f"{source}: its references are chained too deeply; shorten the chain") from None
    except OmegaConfBaseException as error:
        raise _bad_value(source, error) from None
    return {key: walk(tree[key], root, key, key) for key in keys or tree if key in tree}, mistakes
