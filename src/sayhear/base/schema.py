"""The base of every settings class, and plain wording for its validation errors."""

from __future__ import annotations

import json
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ModelWrapValidatorHandler, ValidationError, model_validator

from sayhear.base.errors import SayhearError, suggest

_FLOAT_BRANCHES = (("float",), ("constrained-float",))  # as Pydantic names them in a union


class Config(BaseModel):
    """Frozen settings that refuse unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=())

    @model_validator(mode="wrap")
    @classmethod
    def _a_switch_is_no_number(cls, values: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Pydantic would read `true` as 1."""
        config = validate(values)
        for name, value in values.items() if isinstance(values, dict) else ():
            if isinstance(value, bool) and type(getattr(config, name, None)) in (int, float):
                raise ValueError(f"{name} is {str(value).lower()}; give a number")
        return config

    @classmethod
    def variants(cls) -> Sequence[type[Config]]:
        """The classes that a field of this type can hold. A base class with a table of subclasses lists them."""
        return [cls]


def models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, Config):
        yield from annotation.variants()
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from models_in(argument)


def _follow(model: type[BaseModel], location: tuple[int | str, ...], unknown: bool) -> tuple[list[str], list[str]]:
    """The key that a user would type for an error's location, and the keys allowed beside it.

    Pydantic also puts the branch of a union into a location; that is no key, so it is left out. A last part that is
    `unknown` was typed, even if a branch has its name.
    """
    models, path, siblings = [model], list[str](), list[str]()
    for position, part in enumerate(location):
        fields = [m.model_fields[part] for m in models if isinstance(part, str) and part in m.model_fields]
        tagged = [m for m in models if any(typing.get_args(f.annotation) == (part,) for f in m.model_fields.values())]
        siblings = [name for m in models for name in m.model_fields]
        if isinstance(part, int):
            path.append(str(part))
        elif tagged and position < len(location) - 1:
            models = tagged
        elif fields:
            path.append(part)
            models = [m for field in fields for m in models_in(field.annotation)]
        elif models and position == len(location) - 1 and "[" not in part and (unknown or not tagged):
            path.append(part)
    return path, siblings


def explain(model: type[BaseModel], error: ValidationError) -> list[tuple[str, str]]:
    """Each failure of validating `model` as (dotted key, what is wrong and the fix)."""
    found: dict[str, str] = {}
    # Where a fraction will do as well as a whole number, it is no fault that the value is not whole.
    fractions = {item["loc"][:-1] for item in error.errors() if item["loc"][-1:] in _FLOAT_BRANCHES}
    for item in error.errors():
        if item["type"] in ("int_parsing", "int_from_float") and item["loc"][:-1] in fractions:
            continue
        path, siblings = _follow(model, item["loc"], item["type"] == "extra_forbidden")
        if item["type"] == "extra_forbidden":
            message = f"unknown key; {suggest(item['loc'][-1], siblings)}"
        elif item["type"] == "missing":
            message = "a value is required; add this key"
        elif item["type"] == "value_error":
            message = item["msg"].removeprefix("Value error, ")
        elif item["type"] == "union_tag_not_found":
            message = f"add the key {item['ctx']['discriminator']}"
        elif item["type"] == "union_tag_invalid":
            choices = [tag.strip(" '") for tag in item["ctx"]["expected_tags"].split(",")]
            message = f"'{item['ctx']['tag']}' is unknown; {suggest(item['ctx']['tag'], choices)}"
        elif item["type"] == "string_type" and isinstance(item["input"], int | float):
            message = f"should be text, but reads as {item['input']!r}; put it in quotes, as in \"KEY='007'\""
        else:
            message = f"{item['msg'].replace('Input should', 'should')}, but is {item['input']!r:.60}"
        found.setdefault(".".join(path), message)
    return list(found.items())


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A JSON object whose `format_version` this release can read."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise SayhearError(f"{path}: is not valid JSON ({error}); restore it from a copy") from None
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise SayhearError(f"{path}: has no format_version, so sayhear did not write it; give another folder")
    if content["format_version"] > newest:
        raise SayhearError(
            f"{path}: has format version {content['format_version']}, and this sayhear reads up to {newest}; "
            "upgrade sayhear"
        )
    return content
