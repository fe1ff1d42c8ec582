"""Talking to a gallery through Kafka alone. Nothing here loads Numba, scikit-learn or Redis."""

from faceleaf.client.aio import AsyncClient
from faceleaf.client.sync import Client

__all__ = ["AsyncClient", "Client"]
