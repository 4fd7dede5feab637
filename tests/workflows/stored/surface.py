"""All that a program can rely on. At a release: python -m tests.workflows.stored.surface > surface-N.json"""

import argparse
import inspect
import json
from dataclasses import fields

import distrec
from distrec.cli.arguments import command_line
from distrec.models.registry import MODELS
from distrec.serving.server.app import build_app
from distrec.serving.server.body import RequestBody
from distrec.workflows.config import SECTIONS

SETTINGS = SECTIONS | {f"model[{name}]": model.Settings for name, model in MODELS.items()}


def commands():
    (parsers,) = (action.choices for action in command_line()._actions if action.dest == "command")
    for command, parser in parsers.items():
        positionals = [action for action in parser._actions if not action.option_strings]
        for place, action in enumerate(positionals):
            yield f"distrec {command} #{place}", {"takes": action.nargs, "required": action.required}
        for action in (each for each in parser._actions if not isinstance(each, argparse._HelpAction)):
            for flag in action.option_strings:
                default = "today" if flag == "--date" else action.default
                yield (
                    f"distrec {command} {flag}",
                    {"takes": action.nargs, "required": action.required, "default": default},
                )
                yield from ((f"distrec {command} {flag} {choice}", True) for choice in action.choices or ())


def python():
    public = {name: getattr(distrec, name) for name in distrec.__all__}
    yield from (
        (f"distrec.{name}", [base.__name__ for base in getattr(each, "__bases__", ())]) for name, each in public.items()
    )
    methods = {f"Recommender.{name}": each for name, each in vars(distrec.Recommender).items() if name[0] != "_"}
    for name, function in (public | methods).items():
        for place, each in enumerate(
            inspect.signature(function).parameters.values() if inspect.isfunction(function) else ()
        ):
            default = "required" if each.default is each.empty else repr(each.default)
            yield (
                f"distrec.{name}({each.name})",
                {"place": None if each.kind == each.KEYWORD_ONLY else place, "default": default},
            )


def surface():
    settings = {f"{section}.{each.name}": each.default for section, kind in SETTINGS.items() for each in fields(kind)}
    routes = {f"{method} {route.path}": True for route in build_app(None, None).routes for method in route.methods}
    routes |= {
        f"POST /recommend {name}": {"required": each.is_required()} for name, each in RequestBody.model_fields.items()
    }
    return json.loads(json.dumps(dict(commands()) | settings | dict(python()) | routes))


if __name__ == "__main__":
    print("{\n" + ",\n".join(f" {json.dumps(name)}: {json.dumps(each)}" for name, each in surface().items()) + "\n}")
