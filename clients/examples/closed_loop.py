"""A closed loop: a simulated user steers a cursor to eight targets through the service.

python closed_loop.py record calibration.npz
refh-fit calibration.npz --out cursor.safetensors
refh-serve cursor.safetensors &
python closed_loop.py run http://127.0.0.1:8000
"""

import sys
import time
from typing import Any

import numpy as np

from refh_client import Client

BIN_S, NEURONS, SPEED, RADIUS, GIVE_UP_S = 0.05, 32, 1.5, 0.15, 5
rng = np.random.default_rng(0)


def circle(points: int) -> Any:
    angles = np.linspace(0, 2 * np.pi, points, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)])


def intent(cursor: Any, target: Any) -> Any:
    return SPEED * (target - cursor) / max(float(np.linalg.norm(target - cursor)), 0.3)


def spikes(velocity: Any) -> Any:
    """Cosine-tuned neurons. On a rig, this is where you read a bin of counts."""
    return rng.poisson(np.exp(0.5 * circle(NEURONS) @ velocity))


def record(path: str, reaches: int = 120) -> None:
    """The cursor moves by itself, and the user follows it in thought."""
    cursor, velocities = np.zeros(2), []
    for target in np.repeat(rng.uniform(-1, 1, (reaches, 2)), 25, axis=0):
        velocities.append(intent(cursor, target))
        cursor += BIN_S * velocities[-1]
    counts, names = [spikes(velocity) for velocity in velocities], ["vel_x", "vel_y"]
    np.savez(path, counts=counts, bin_s=BIN_S, behavior=velocities, behavior_names=names)


def run(url: str) -> None:
    with Client(url) as client:
        client.open("cursor", bin_s=BIN_S)
        due = time.monotonic()
        for target in circle(8):
            cursor, bins = np.zeros(2), 0
            while (far := np.linalg.norm(target - cursor) > RADIUS) and bins * BIN_S < GIVE_UP_S:
                due, bins = due + BIN_S, bins + 1
                time.sleep(max(due - time.monotonic(), 0))
                step = client.observe("cursor", spikes(intent(cursor, target)), include=["decoded"])
                cursor += BIN_S * np.asarray(step.decoded)
            print(f"{'missed' if far else 'hit'} {target.round(1)} after {bins * BIN_S:.2f} s")


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("record", "run"):
        sys.exit(__doc__)
    (record if sys.argv[1] == "record" else run)(sys.argv[2])
