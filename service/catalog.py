"""The checkpoints being served, each named by its file's stem."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import refh
from refh.checkpoint import FORMAT_VERSION
from service.problems import Problem


class Catalog:
    def __init__(self, models: dict[str, refh.Model]) -> None:
        self.models = models
        self._by_hash = {model.hash: model for model in models.values()}

    @classmethod
    def load(cls, paths: Iterable[Path]) -> "Catalog":
        files: dict[str, Path] = {}
        for path in paths:
            found = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
            if not found:
                raise refh.CheckpointError(
                    f"{path}: the folder has no .safetensors file; "
                    "`python -m training.fit DATA --out FILE` writes one"
                )
            for file in found:
                if files.setdefault(file.stem, file).resolve() != file.resolve():
                    raise refh.OptionError(
                        f"{files[file.stem]} and {file} would both be served as {file.stem!r}; "
                        "rename one"
                    )
        return cls({name: refh.load(file) for name, file in files.items()})

    def choose(self, name: str | None) -> tuple[str, refh.Model]:
        """The named model, or the only one."""
        if name is None:
            if len(self.models) == 1:
                return next(iter(self.models.items()))
            detail = f"several models are served; set `model` to one of {list(self.models)}"
            raise Problem(422, "model_required", detail)
        if name not in self.models:
            detail = f"no model is called {name[:200]!r}; choose from {list(self.models)}"
            raise Problem(404, "unknown_model", detail)
        return name, self.models[name]

    def by_hash(self, model_hash: str) -> refh.Model:
        return self._by_hash[model_hash]

    def describe(self, name: str) -> dict[str, Any]:
        _, model = self.choose(name)
        return {
            "name": name,
            "model_hash": model.hash,
            "format_version": FORMAT_VERSION,
            **asdict(model.info),
            "directions": model.core.dynamics.directions,
            "mean_counts": model.core.mean_counts,
        }
