"""The public names: Python calls and results, commands and flags, the server's routes, recipe keys and presets.

    python tests/released/surface.py [--anew]

adds what is new to surface.txt, and refuses if anything listed there is gone. `--anew` forgets the list first, which is
only for names that no release has had. A line has a section and then its names, with a space between them.
"""

import dataclasses
import importlib.util
import inspect
import sys
import typing
from argparse import ArgumentParser
from collections import defaultdict
from pathlib import Path

from pydantic import BaseModel

import sayhear
from sayhear.base import results
from sayhear.base.schema import models_in
from sayhear.cli import COMMANDS
from sayhear.commands.recipes import preset_names
from sayhear.data.writing import PackResult
from sayhear.decode.settings import SearchConfig
from sayhear.tasks.hybrid.recognizer import DecodingConfig
from sayhear.tasks.recipe import HybridRecipe, Recipe, VoiceRecipe

LIST = Path(__file__).with_name("surface.txt")
HAS_SERVER = importlib.util.find_spec("starlette") is not None


def _parameters(section, call):
    """Those that can be given by position have their place. All that are required make one name, as none may join."""
    parameters = [own for own in inspect.signature(call).parameters.values() if own.name != "self"]
    yield section, f"requires({','.join(own.name for own in parameters if own.default is own.empty)})"
    for place, own in enumerate(parameters, 1):
        default = "" if own.default is own.empty else f"={own.default!r}".replace(" ", "")
        yield section, ("" if own.kind is own.KEYWORD_ONLY else f"{place}:") + own.name + default


def _python():
    """The classes of some results have no public name, but their attributes are kept all the same."""
    yield from (("python", name) for name in sayhear.__all__)
    returned = {name: own for name, own in vars(results).items() if dataclasses.is_dataclass(own)}
    exported = {name: getattr(sayhear, name) for name in sayhear.__all__}
    for name, value in (returned | {"PackResult": PackResult} | exported).items():
        if not inspect.isclass(value):
            yield from _parameters(f"python {name}", value)
        elif not issubclass(value, Exception):
            fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
            for member in {*fields, *dir(value)}:
                if not member.startswith("_"):
                    yield f"python {name}", member
                    if member not in fields and inspect.isfunction(method := getattr(value, member)):
                        yield from _parameters(f"python {name}.{member}", method)
    yield from (("python decoding", key) for key in (*SearchConfig.model_fields, *DecodingConfig.model_fields))


def _commands():
    for name, command in COMMANDS.items():
        command.declare(parser := ArgumentParser(add_help=False))
        section, actions = f"command {name}", parser._actions
        required = [(own.option_strings or [own.metavar])[0] for own in actions if own.required and own.nargs != "*"]
        yield section, f"requires({','.join(required)})"
        for place, own in enumerate((own for own in actions if not own.option_strings), 1):
            yield section, f"{place}:{own.metavar}"
        for own in actions:
            for flag in own.option_strings:
                yield from ((section, flag + choice) for choice in ("", *(f"={one}" for one in own.choices or ())))


def _routes():
    """Of a server without models. Starlette's absence leaves them out."""
    if not HAS_SERVER:
        return
    from sayhear.serve import app, speech, transcriptions
    from sayhear.serve.catalog import Catalog
    from sayhear.serve.settings import Limits

    for route in app.routes_for(Catalog([]), Limits()):
        yield from (("server routes", f"{method}:{route.path}") for method in getattr(route, "methods", ["WEBSOCKET"]))
    for name, module in (("speech", speech), ("transcriptions", transcriptions)):
        yield from _keys(f"server {name}", module._Wanted)


def _choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return typing.get_args(annotation)
    return [choice for inner in typing.get_args(annotation) for choice in _choices(inner)]


def _keys(section: str, model: type[BaseModel]):
    for key, field in model.model_fields.items():
        yield from ((section, key + choice) for choice in ("", *(f"={one}" for one in _choices(field.annotation))))
        for inner in models_in(field.annotation):
            tags = (inner.model_fields[tag].default for tag in ("kind", "name") if tag in inner.model_fields)
            several = len(set(models_in(field.annotation))) > 1
            yield from _keys(f"{section}.{key}" + (f"[{next(tags)}]" if several else ""), inner)


def present():
    """Each name with its section."""
    names = {*_python(), *_commands(), *_routes(), *(("presets", name) for name in preset_names())}
    for kind, model in (("recogniser", Recipe), ("voice", VoiceRecipe), ("hybrid", HybridRecipe)):
        names.update(_keys(f"recipe {kind}", model))
    return names


def listed():
    lines = (line.partition(": ") for line in LIST.read_text(encoding="utf-8").splitlines())
    return {(section, name) for section, _, names in lines for name in names.split()}


def main(*options):
    if not HAS_SERVER:
        sys.exit("The routes are listed too; install the extra [serve].")
    names, sections = present(), defaultdict(list)
    if "--anew" not in options and (gone := listed() - names):
        sys.exit(
            "These are public, and must stay:" + "".join(f"\n  {section}: {name}" for section, name in sorted(gone))
        )
    for section, name in sorted(names):
        sections[section].append(name)
    LIST.write_text("".join(f"{section}: {' '.join(own)}\n" for section, own in sections.items()), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
