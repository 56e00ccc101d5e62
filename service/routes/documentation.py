"""What the OpenAPI page says about routes that read and write their own JSON."""

from typing import Annotated, Any

from fastapi import Path
from pydantic import BaseModel

from service import limits
from service.catalog import Catalog
from service.problems import MEDIA_TYPE
from service.schemas import ProblemReply

StreamId = Annotated[
    str, Path(alias="id", description=limits.ID_RULE, openapi_examples={"demo": {"value": "demo"}})
]

PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {
        "description": text,
        "content": {MEDIA_TYPE: {"schema": ProblemReply.model_json_schema()}},
    }
    for status, text in (("4XX", "Refused, and nothing changed."), (503, "Try again shortly."))
}


def body_of(schema: type[BaseModel], examples: dict[str, Any]) -> dict[str, Any]:
    content = {
        "schema": schema.model_json_schema(),
        "examples": {name: {"value": value} for name, value in examples.items()},
    }
    return {"requestBody": {"content": {"application/json": content}}}


def observe_examples(catalog: Catalog) -> dict[str, Any]:
    """Made from the models being served, so that each has the right width."""
    examples: dict[str, Any] = {}
    for name, model in catalog.models.items():
        frame = [round(float(mean)) for mean in model.core.mean_counts]
        examples[f"{name}: one frame"] = {"model": name, "counts": frame}
        examples[f"{name}: two frames, decoded only"] = {
            "model": name,
            "frames": [frame, frame],
            "include": ["decoded"],
        }
    return examples


def bulk_examples(catalog: Catalog) -> dict[str, Any]:
    examples: dict[str, Any] = {}
    for name, model in catalog.models.items():
        frame = [round(float(mean)) for mean in model.core.mean_counts]
        rows = [{"stream": f"{name[:100]}-{number}", "counts": frame} for number in (1, 2)]
        examples[name] = {"model": name, "streams": rows}
    return examples


def model_examples(catalog: Catalog) -> dict[str, Any]:
    return {name: {"value": name} for name in catalog.models}
