"""One trained and scored model of a sweep, and the file that keeps its result."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from refh.errors import OptionError
from refh.files import write_atomically

FORMAT_VERSION = 1

Result: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Run:
    """For the kind `em`, a benchmark filter learned by EM, `hidden` is its order."""

    experiment: str
    kind: str
    hidden: int
    seed: int
    recipe: str = "tuned"
    updates: int | None = None

    @property
    def name(self) -> str:
        length = self.updates or "all"
        return f"{self.experiment}-{self.kind}-{self.hidden}-{self.recipe}-{length}-seed{self.seed}"

    @property
    def setting(self) -> "Run":
        """What all the seeds of one box of the figure share."""
        return replace(self, seed=0)

    def load(self, folder: Path) -> Result | None:
        path = folder / "runs" / f"{self.name}.json"
        if not path.exists():
            return None
        try:
            result: Result = json.loads(path.read_bytes())
            version = result["format_version"]
        except (ValueError, KeyError, TypeError) as error:
            raise OptionError(f"{path} is damaged; delete it to repeat that run") from error
        if version != FORMAT_VERSION:
            raise OptionError(f"{path} has format version {version}; upgrade refh")
        return result

    def save(self, folder: Path, result: Result) -> None:
        """A `checkpoint` in the result, as bytes, goes to a file of its own."""
        result = {"format_version": FORMAT_VERSION, **asdict(self), **result}
        if checkpoint := result.pop("checkpoint", None):
            with write_atomically(self.checkpoint(folder)) as file:
                file.write(checkpoint)
        with write_atomically(folder / "runs" / f"{self.name}.json") as file:
            file.write(json.dumps(result).encode())

    def checkpoint(self, folder: Path) -> Path:
        return folder / "runs" / f"{self.name}.safetensors"
