"""The HTTP API on real servers. The harness holds every request and answer to /openapi.json."""
