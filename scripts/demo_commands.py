"""Running the project's commands for the demo, and showing each as a user would type it."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_MODULES = {
    "refh-fit": "training.fit",
    "refh-serve": "service",
    "refh-replay": "refh_client.replay",
}


def command_line(command: str, *arguments: object) -> list[str]:
    """Return the line that runs a command in this Python, whose scripts need not be on the PATH."""
    return [sys.executable, "-m", _MODULES[command], *map(str, arguments)]


def announce(command: str, *arguments: object) -> list[str]:
    """Print a command as a user would type it, and return the line that runs it."""
    print(f"\n$ {shlex.join([command, *map(str, arguments)])}", flush=True)
    return command_line(command, *arguments)


def run(command: str, *arguments: object) -> None:
    """Print and run a command. If it fails, exit with its status."""
    process = subprocess.run(announce(command, *arguments), check=False)
    if process.returncode != 0:
        sys.exit(process.returncode)


@contextmanager
def serving(checkpoint: Path) -> Iterator[str]:
    """Serve a checkpoint on a free port, and yield the address."""
    line = announce("refh-serve", checkpoint, "--store", "memory", "--port", 0, "--json")
    # The service drains for a moment, so that after Ctrl-C a replay can delete its stream.
    settings = {"REFH_DRAIN_S": "1", "REFH_LOG_LEVEL": "warning"}
    with subprocess.Popen(line, stdout=subprocess.PIPE, env=os.environ | settings) as service:
        try:
            assert service.stdout is not None
            announcement = service.stdout.readline()
            if not announcement:  # It has said why on standard error.
                sys.exit(service.wait())
            yield json.loads(announcement)["url"]
        finally:
            service.terminate()


def how_to_serve(checkpoint: Path) -> str:
    """Return a command that serves a checkpoint from this folder, with no environment activated."""
    python = Path(sys.executable)
    if python.is_relative_to(Path.cwd()):
        python = python.relative_to(Path.cwd())
    script = python.with_name("refh-serve")
    program = [str(script)] if script.exists() else [str(python), "-m", "service"]
    return shlex.join([*program, str(checkpoint)])
