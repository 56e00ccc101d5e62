"""The HTTP service. Its public interface is `refh-serve` and the routes."""
