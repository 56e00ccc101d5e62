"""An ezmsg unit: (time, ch) counts in, (time, ch) decoded values out, on the same time axis."""

from collections.abc import AsyncIterator
from typing import Any

import ezmsg.core as ez
import numpy as np
from ezmsg.util.messages.axisarray import AxisArray

from refh_client import AsyncClient


class RefhSettings(ez.Settings):
    stream: str
    url: str = "http://127.0.0.1:8000"
    model: str | None = None


class RefhDecoder(ez.Unit):
    SETTINGS = RefhSettings

    INPUT_SIGNAL = ez.InputStream(AxisArray)
    OUTPUT_SIGNAL = ez.OutputStream(AxisArray)

    async def initialize(self) -> None:
        self._client, self._opened = AsyncClient(self.SETTINGS.url, binary=True), False

    async def shutdown(self) -> None:
        await self._client.close()

    @ez.subscriber(INPUT_SIGNAL)
    @ez.publisher(OUTPUT_SIGNAL)
    async def decode(self, message: AxisArray) -> AsyncIterator[tuple[Any, AxisArray]]:
        stream, time = self.SETTINGS.stream, message.axes["time"]
        if not self._opened:  # The service refuses bins of another width than the model's.
            await self._client.open(stream, model=self.SETTINGS.model, bin_s=time.gain)
            self._opened = True
        if len(counts := message.as2d("time")):
            step = await self._client.observe_many(stream, counts, include=["decoded"])
            names = AxisArray.CoordinateAxis(data=np.array(step.output_names), dims=["ch"])
            axes = {"time": time, "ch": names}
            yield self.OUTPUT_SIGNAL, AxisArray(step.decoded, ["time", "ch"], axes)
