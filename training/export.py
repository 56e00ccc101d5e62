"""`refh-export`: write one step of a checkpoint's filter as an ONNX graph."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import refh
from refh.command import JsonFlag, print_json, printable, run
from refh.errors import OptionError
from refh.files import write_atomically
from training.cli.arguments import check_output

LEFT_OUT = (
    "live learning, decoded_sd, alerts, the probabilities of classes, new_trial, "
    "the options of a stream, forecasts and samples"
)


def export(
    checkpoint: Annotated[Path, Argument(metavar="FILE", help="A checkpoint.")],
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The graph to write.")],
    as_json: JsonFlag = False,
) -> None:
    """Write one filter step as an ONNX graph, which C, C++, C# or Simulink can run.

    Start with a state of zeros, and give each step's next_state to the next step.

    \b
    Example:
      refh-export day1.safetensors --out day1.onnx
    """
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise OptionError('exporting needs ONNX; install it with pip install ".[onnx]"')
    model = refh.load(checkpoint)
    check_output("--out", out, checkpoint)

    # Imported late, so that --help and a mistyped option do not wait for torch.
    from training.onnx_graph import export_step

    onnx_model = export_step(model)
    with write_atomically(out) as file:
        file.write(onnx_model.SerializeToString())

    widths = {}
    for side, values in (("inputs", onnx_model.graph.input), ("outputs", onnx_model.graph.output)):
        widths[side] = {each.name: each.type.tensor_type.shape.dim[1].dim_value for each in values}
    if as_json:
        print_json({"graph": str(out), "model_hash": model.hash, **widths})
        return
    print(printable(f"Wrote {out}. Every array is float32, with a row for each stream."))
    for side, by_name in widths.items():
        shapes = ", ".join(f"{name} (B, {width})" for name, width in by_name.items())
        print(f"  {side}: {shapes}")
    print("A state of zeros starts a stream, and a NaN count is missing.")
    print(f"The graph tracks and guards as the service does. It leaves out {LEFT_OUT}.")


def main() -> None:
    """Run the command with the process's arguments."""
    run(export)


if __name__ == "__main__":
    main()
