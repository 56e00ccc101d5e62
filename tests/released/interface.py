"""The public interface as data, so that a later one can be compared with it."""

import inspect
import re
from concurrent.futures import ThreadPoolExecutor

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


def _parameters(function):
    """`*` marks one that is given by name alone, and `=` one that may be left out."""
    return [
        "*" * (p.kind is p.KEYWORD_ONLY) + p.name + "=" * (p.default is not p.empty)
        for p in inspect.signature(function).parameters.values()
    ]


def python():
    found = {}
    for package in (refh, training, refh_client):
        for name in package.__all__:
            item, path = getattr(package, name), f"{package.__name__}.{name}"
            found[path] = _parameters(item) if inspect.isfunction(item) else []
            fields = vars(item).get("__annotations__", ()) if inspect.isclass(item) else ()
            found |= {f"{path}.{field}": [] for field in fields}
            made_by_users = name in (
                "Recording",
                "Client",
                "AsyncClient",
                "Binner",
                "Cursor",
                "Click",
            )
            for member, value in vars(item).items() if inspect.isclass(item) else ():
                public = not member.startswith("_") or (member == "__init__" and made_by_users)
                if inspect.isfunction(value) and public:
                    found[f"{path}.{member}"] = _parameters(value)
    return found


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
