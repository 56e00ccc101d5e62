"""The command that serves what another command has just written."""

import shlex
from pathlib import Path


def serve_hint(written: Path, checkpoints: Path) -> str:
    """Return the lines that close a command: what it wrote, and how to serve the checkpoints."""
    what = "it" if written == checkpoints else "the checkpoints"
    return f"\nWrote {written}. Serve {what} with:\n  refh-serve {shlex.quote(str(checkpoints))}"


def serve_command(checkpoint: Path) -> str:
    """Return `serve` of a command's JSON. It names the module, and so needs no installed script."""
    return f"python -m service {shlex.quote(str(checkpoint))}"
