"""The checkpoints being served, each named by its file's stem, kept in step with the files."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeAlias

import refh
from refh.checkpoint import FORMAT_VERSION
from service.logs import log
from service.problems import Problem

Stamp: TypeAlias = tuple[Path, int, int, int, int]
"""Changes whenever a file is written or replaced."""


class Catalog:
    def __init__(self, models: dict[str, refh.Model], paths: Iterable[Path] = ()) -> None:
        self.models = models
        """Replaced whole, so that a request sees one state of the files or the next."""
        self.refused_files = 0
        self._paths = list(paths)
        self._stamps: dict[str, Stamp] = {}

    @classmethod
    def load(cls, paths: Iterable[Path]) -> "Catalog":
        """A file that was named must load. In a folder, one that loads is enough."""
        catalog = cls({}, paths)
        found: dict[str, Path] = {}
        for path in catalog._paths:
            if not (files := _files(path)):
                raise refh.CheckpointError(
                    f"{path}: the folder has no .safetensors file; "
                    "`python -m training.fit DATA --out FILE` writes one"
                )
            for file in files:
                if found.setdefault(file.stem, file).resolve() != file.resolve():
                    raise refh.OptionError(
                        f"{found[file.stem]} and {file} would both be served as {file.stem!r}; "
                        "rename one"
                    )
        errors = catalog._read(found)
        for file, error in errors.items():
            if file in catalog._paths or not catalog.models:
                raise error
        catalog._report(errors)
        return catalog

    def refresh(self) -> None:
        """Take up new, changed and removed files. This reads them, so it belongs on a thread."""
        # A name stays with the file that has it, for as long as that file is there.
        found = {name: stamp[0] for name, stamp in self._stamps.items() if stamp[0].exists()}
        for path in self._paths:
            for file in _files(path) if path.exists() else ():
                found.setdefault(file.stem, file)
        before = self.models
        self._report(self._read(found))
        for name in before.keys() | self.models.keys():
            if (model := self.models.get(name)) is None:
                log.info("A model's file is gone; its open streams go on", extra={"model": name})
            elif model is not before.get(name):
                facts = {"model": name, "model_hash": model.hash}
                log.info("A model serves new streams", extra=facts)

    def _read(self, found: dict[str, Path]) -> dict[Path, refh.CheckpointError]:
        models = {name: model for name, model in self.models.items() if name in found}
        stamps, errors = {}, {}
        for name, file in found.items():
            try:
                stamps[name] = _stamp(file)
                if stamps[name] != self._stamps.get(name):
                    models[name] = refh.load(file)
            except refh.CheckpointError as error:
                errors[file] = error
        self.models, self._stamps = dict(sorted(models.items())), stamps
        return errors

    def _report(self, errors: dict[Path, refh.CheckpointError]) -> None:
        self.refused_files += len(errors)
        for error in errors.values():
            log.warning("A checkpoint is refused, and nothing changes", extra={"cause": str(error)})

    def choose(self, name: str | None) -> tuple[str, refh.Model]:
        """The named model, or the only one."""
        models = self.models
        if name is None and len(models) == 1:
            return next(iter(models.items()))
        if not models:
            raise Problem(503, "no_models", "every checkpoint's file is gone; put one back")
        if name is None:
            detail = f"several models are served; set `model` to one of {list(models)}"
            raise Problem(422, "model_required", detail)
        if name not in models:
            detail = f"no model is called {name[:200]!r}; choose from {list(models)}"
            raise Problem(404, "unknown_model", detail)
        return name, models[name]

    def by_hash(self, model_hash: str) -> refh.Model | None:
        for model in self.models.values():
            if model.hash == model_hash:
                return model
        return None


def describe(name: str, model: refh.Model) -> dict[str, Any]:
    return {
        "name": name,
        "model_hash": model.hash,
        "format_version": FORMAT_VERSION,
        **asdict(model.info),
        "directions": model.core.dynamics.directions,
        "mean_counts": model.core.mean_counts,
    }


def _files(path: Path) -> list[Path]:
    return sorted(path.glob("[!.]*.safetensors")) if path.is_dir() else [path]


def _stamp(file: Path) -> Stamp:
    try:
        status = file.stat()
    except OSError:  # Loading it says why.
        return file, 0, 0, 0, 0
    return file, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
