"""The arguments that the training commands share."""

from typing import Annotated

import typer

import refh

Data = Annotated[
    str, typer.Argument(metavar="DATA", help="A native .npz, sim:oscillator or sim:balls.")
]
CountsKey = Annotated[
    str | None, typer.Option("--counts", metavar="KEY", help="The array that holds the counts.")
]
BehaviorKeys = Annotated[
    str | None,
    typer.Option("--behavior", metavar="KEY[,KEY]", help="The arrays or named columns to decode."),
]
BinMs = Annotated[
    float | None,
    typer.Option("--bin-ms", metavar="MS", help="The bin width, if the file does not state it."),
]


def read_data(
    data: str, counts: str | None, behavior: str | None, bin_ms: float | None
) -> refh.Recording:
    bin_s = None if bin_ms is None else bin_ms / 1000
    return refh.read(data, counts=counts, behavior=behavior, bin_s=bin_s)
