"""The outcome of `refh-replay`, as lines for people."""

from refh_client.results import Json


def summary_lines(result: Json, chunk: int) -> list[str]:
    """Return the lines that report the result of `replay` to people."""
    scores = result["scores"]
    lines = [
        f"Streamed {result['frames']} frames to {result['model']}; scored {scores['frames']}.",
    ]
    if scores["frames"] == 0:
        lines.append("It stopped before the held-out part. --seconds starts there.")
    elif result["includes_training_frames"] is None:
        lines.append("It is not known whether the model was trained on these frames.")
    elif result["includes_training_frames"]:
        lines.append(
            f"Warning: {result['training_frames_scored']} of the scored frames were trained on, "
            "so the scores flatter the model."
        )

    rows = {f"R² {name}": value for name, value in scores["r2"].items()}
    rows["next frame, bits/spike"] = scores["bits_per_spike"]
    rows["next frame, MSE"] = scores["next_frame_mse"]
    width = max(len(label) for label in rows)
    for label, value in rows.items():
        if value is not None:
            lines.append(f"  {label:{width}}  {value:.4f}")

    lines += _learning_lines(result)

    shares = [f"{name} on {100 * share:.3g}%" for name, share in result["alerts"].items()]
    if shares:
        lines.append(f"Alerts: {', '.join(shares)} of the frames")
    else:
        lines.append("Alerts: none")
    lines += _health_lines(result["health"])

    latency = result["latency_ms"]
    request = "1 frame" if chunk == 1 else f"{chunk} frames"
    lines.append(
        f"Round trip for {request}: median {latency['median']:.2f} ms, "
        f"p99 {latency['p99']:.2f} ms, max {latency['max']:.2f} ms"
    )
    if result["late_requests"] is not None:
        lines.append(f"Replies that came after the next request was due: {result['late_requests']}")
    if result["recording"] is not None:
        lines.append(f"The service keeps it as the recording {result['recording']}.")
    return lines


def _health_lines(health: Json | None) -> list[str]:
    """Return the lines that name the channels at fault at the end, and give the advice."""
    if health is None:
        return []
    lines = []
    for fault in ("silent", "weak", "noisy"):
        if health.get(fault):
            lines.append(f"{fault.capitalize()} channels at the end: {', '.join(health[fault])}")
    return [*lines, *health.get("advice", ())]


def _learning_lines(result: Json) -> list[str]:
    """Return the lines that say what the stream learned from its labels, if it was asked to."""
    live = result["live_scores"]
    if not result["learned"] or live is None:
        return []
    lines = [
        f"It learned from {live['learned_frames']} labelled frames, so each score above had the "
        "help of earlier labels."
    ]
    if live["with_learning"] is not None and live["without_learning"] is not None:
        lines.append(
            f"Recent R²: {live['with_learning']:.4f} with learning, "
            f"and {live['without_learning']:.4f} without"
        )
    return lines
