"""The HTTP service. Its public interface is `python -m service` and the routes."""
