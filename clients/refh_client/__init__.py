"""Clients for the refh service. They need only httpx and NumPy.

    with Client("http://127.0.0.1:8000") as client:
        step = client.observe("rig-1", counts)

`Client` and `AsyncClient` differ only in their runners, which do the input and output. What they
send, and what they make of the reply, is written once:

    observing, lifecycle,   one generator for each public method
    operations
    known_streams           what a client knows of each stream
    numbering, retries      the rules that apply each frame exactly once
    delivery, unsent        how a stream goes on after frames were lost
    call, deadline          how a call ends in time, whatever the service does
    doubts                  the warnings about a stream that a client takes up
    json_form, binary       the two encodings, which both follow the table in `fields`
    annotations, counts     the standard form of what users pass
    compatibility           what changes when the service is older than the client
"""

from refh_client.async_client import AsyncClient
from refh_client.binner import Binner
from refh_client.client import Client
from refh_client.control import Click, Cursor
from refh_client.errors import ClientError, ServiceError, UnreachableError
from refh_client.results import Forecast, Samples, Step

__version__ = "0.2.0"
"""It is that of refh, which the client cannot import. A test keeps the two equal."""

__all__ = [
    "AsyncClient",
    "Binner",
    "Click",
    "Client",
    "ClientError",
    "Cursor",
    "Forecast",
    "Samples",
    "ServiceError",
    "Step",
    "UnreachableError",
]
