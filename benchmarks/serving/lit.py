"""LitServe's side of its peer, in a module that its worker process can import."""

from typing import Any

from litserve import LitAPI

from benchmarks.serving.peers import Filters


class Api(LitAPI):  # type: ignore[misc]
    checkpoint: str

    def setup(self, device: str) -> None:
        self._filters = Filters(self.checkpoint)

    def predict(self, requests: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return self._filters.observe(requests)
