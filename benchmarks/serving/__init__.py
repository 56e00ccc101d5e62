"""The service beside an empty route and its peers: `python -m benchmarks.serving`."""
