"""Clients for the refh service. They need httpx and NumPy alone.

with Client("http://127.0.0.1:8000") as client:
    step = client.observe("rig-1", counts)
"""

from refh_client.async_client import AsyncClient
from refh_client.binner import Binner
from refh_client.client import Client
from refh_client.errors import ClientError, ServiceError, UnreachableError
from refh_client.results import Forecast, Samples, Step

__all__ = [
    "AsyncClient",
    "Binner",
    "Client",
    "ClientError",
    "Forecast",
    "Samples",
    "ServiceError",
    "Step",
    "UnreachableError",
]
