"""The public interface as data, so that a later one can be compared with it."""

import inspect
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import httpx

import refh
import refh_client
import training
from tests.processes import run

COMMANDS = [
    *(
        f"training.{n}"
        for n in ("describe", "fit", "evaluate", "compare", "calibrate", "reproduce", "export")
    ),
    *("service", "refh_client.replay", "refh_client.lsl"),
]

MADE_BY_USERS = ("Recording", "Regressor", "Client", "AsyncClient", "Binner", "Cursor", "Click")
INTERNAL = ("refh.Model.backend_for",)


def _parameters(function):
    """`*` marks one that is given by name alone, and `=` one that may be left out."""
    return [
        "*" * (p.kind is p.KEYWORD_ONLY) + p.name + "=" * (p.default is not p.empty)
        for p in inspect.signature(function).parameters.values()
    ]


def python():
    """Return each public name, with its parameters if it has any."""
    found = {}
    for package in (refh, training, refh_client):
        for name in package.__all__:
            item = getattr(package, name)
            path = f"{package.__name__}.{name}"
            found[path] = _parameters(item) if inspect.isfunction(item) else []
            if inspect.isclass(item):
                found |= {f"{path}.{member}": value for member, value in _members(item).items()}
    return {path: parameters for path, parameters in found.items() if path not in INTERNAL}


def _members(cls):
    members = {field: [] for field in vars(cls).get("__annotations__", ())}
    for name, value in vars(cls).items():
        if inspect.isfunction(value):
            members[name] = _parameters(value)
        elif isinstance(value, property):
            members[name] = []
    public = {name: value for name, value in members.items() if not name.startswith("_")}
    if cls.__name__ in MADE_BY_USERS:
        public["__init__"] = members["__init__"]
    return public


@cache
def options():
    def flags(module):
        return sorted(
            set(re.findall(r"^ +(--[a-z-]+)", run(module, "--help").stdout, re.MULTILINE))
        )

    with ThreadPoolExecutor(2) as threads:
        return dict(zip(COMMANDS, threads.map(flags, COMMANDS), strict=True))


def routes(url):
    """Each route's parameters and body fields, and each reply's fields."""
    schema, found = httpx.get(f"{url}/openapi.json", trust_env=False).json(), {}
    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            content = (
                operation.get("requestBody", {}).get("content", {}).get("application/json", {})
            )
            names = [parameter["name"] for parameter in operation.get("parameters", ())]
            found[f"{method.upper()} {path}"] = [
                *names,
                *content.get("schema", {}).get("properties", ()),
            ]
    return found | {k: [*v["properties"]] for k, v in schema["components"]["schemas"].items()}
