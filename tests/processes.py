"""The commands and the service, as real processes."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager


def environment(**extra):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("REFH_")}
    return inherited | {"OMP_NUM_THREADS": "1"} | extra


def command(module, *arguments):
    return [sys.executable, "-m", module, *map(str, arguments)]


def run(module, *arguments, **env):
    return subprocess.run(
        command(module, *arguments),
        capture_output=True,
        text=True,
        env=environment(**env),
        timeout=600,
        check=False,
    )


def run_json(module, *arguments):
    result = run(module, *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def assert_mistake(result, *words):
    """One line that has the words, and exit status 2."""
    assert (result.returncode, result.stdout) == (2, ""), result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for word in words:
        assert word in result.stderr


@contextmanager
def serving(*arguments, launch=None, **options):
    """Yields the address of a service on a free loopback port."""
    line = [*(launch or command("service")), "--port", "0", "--json", *map(str, arguments)]
    options.setdefault("env", environment())
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.send_signal(signal.SIGTERM)
            try:
                process.wait(20)
            finally:
                process.kill()
