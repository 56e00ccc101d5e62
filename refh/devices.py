"""Choosing where torch computes."""

from typing import Literal

from refh.errors import OptionError

Device = Literal["auto", "cpu", "cuda"]


def resolve_device(device: str) -> str:
    """`cpu` or `cuda`. Only a question about CUDA imports torch."""
    if device == "cpu":
        return device
    if device not in ("auto", "cuda"):
        raise OptionError(f"device is {device!r}; choose auto, cpu or cuda")
    import torch

    if torch.cuda.is_available():
        return "cuda"
    if device == "cuda":
        raise OptionError(f"torch {torch.__version__} finds no CUDA device; use --device cpu")
    return "cpu"
