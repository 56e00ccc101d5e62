"""The service's routes as calls."""

from collections.abc import Sequence

from refh_client.call import Call, given, path_of, to_json
from refh_client.errors import ServiceError
from refh_client.numbering import Place
from refh_client.observing import Observing
from refh_client.results import Forecast, Json, Samples, parse_forecast, parse_samples


class Calls:
    def __init__(self, as_binary: bool) -> None:
        self._places: dict[str, Place] = {}
        self.observe = Observing(self._places, as_binary)

    def find(self, stream: str) -> Call[object] | None:
        """What has to be asked before the first frame: a live stream goes on from where it is."""

        def absent(error: ServiceError, _: bool) -> None:
            if error.code != "unknown_stream":
                raise error
            self._places[stream] = Place(None, 0)

        if stream in self._places:
            return None
        return Call("GET", path_of("streams", stream), self._remember, refused=absent)

    def open(
        self, stream: str, model: str | None, channel_ids: Sequence[str] | None, bin_s: float | None
    ) -> Call[Json]:
        body = to_json(given({"model": model, "channel_ids": channel_ids, "bin_s": bin_s}))
        return Call("PUT", path_of("streams", stream), self._remember, body)

    def reset(self, stream: str) -> Call[Json]:
        return Call("POST", f"{path_of('streams', stream)}/reset", self._remember)

    def delete(self, stream: str) -> Call[None]:
        def gone(error: ServiceError, retried: bool) -> None:
            if not (retried and error.code == "unknown_stream"):
                raise error

        self._places.pop(stream, None)
        return Call("DELETE", path_of("streams", stream), lambda _: None, refused=gone)

    def snapshot(self, stream: str) -> Call[Json]:
        return Call("GET", f"{path_of('streams', stream)}/snapshot", dict)

    def restore(self, stream: str, snapshot: Json) -> Call[Json]:
        return Call(
            "PUT", f"{path_of('streams', stream)}/snapshot", self._remember, to_json(snapshot)
        )

    def stream(self, stream: str) -> Call[Json]:
        return Call("GET", path_of("streams", stream), dict)

    def streams(self, after: str | None, limit: int | None) -> Call[Json]:
        return Call("GET", "/streams", dict, query={"after": after, "limit": limit})

    def models(self) -> Call[list[Json]]:
        return Call("GET", "/models", lambda reply: list(reply["models"]))

    def model(self, name: str) -> Call[Json]:
        return Call("GET", path_of("models", name), dict)

    def predict(self, stream: str, steps: int) -> Call[Forecast]:
        path = f"{path_of('streams', stream)}/predict"
        return Call("GET", path, parse_forecast, query={"steps": steps}, steps=steps)

    def generate(
        self,
        steps: int,
        samples: int,
        seed: int | None,
        model: str | None,
        stream: str | None,
        direction: str | None,
    ) -> Call[Samples]:
        source = {"model": model, "stream": stream, "direction": direction}
        query = {"steps": steps, "samples": samples, "seed": seed, **source}
        return Call("GET", "/generate", parse_samples, query=query, steps=steps * samples)

    def _remember(self, reply: Json) -> Json:
        self._places[reply["stream"]] = Place(reply["incarnation"], reply["next_seq"])
        return reply
