"""Which GPUs PyTorch can use here."""

import sys

from briskrl.core.errors import InputError, installed


def may_have_one() -> bool:
    """Without importing PyTorch. A CPU-only build says so in its version, or is Windows' usual."""
    version = installed("torch")
    return bool(version) and not (
        str(version).endswith("+cpu") or (sys.platform == "win32" and "+" not in str(version))
    )


def accelerators() -> list[str]:
    """One of each kind."""
    if not may_have_one():
        return []
    import torch

    return ["cuda"] * torch.cuda.is_available() + ["mps"] * torch.backends.mps.is_available()


def why_unusable(device: str) -> str | None:
    kind, _, index = device.partition(":")
    if kind in ("auto", "cpu"):
        return None
    if kind not in accelerators():
        return f"PyTorch finds no {'such ' * (kind == 'mps')}GPU here"
    import torch

    count = torch.cuda.device_count()
    return (
        f"PyTorch finds only {count} GPU(s), from cuda:0" if index and int(index) >= count else None
    )


def require_usable(device: str) -> None:
    if why := why_unusable(device):
        choices = ", ".join(["auto", "cpu", *accelerators()])
        raise InputError(f"device is {device}, but {why}. Choose from: {choices}.")
