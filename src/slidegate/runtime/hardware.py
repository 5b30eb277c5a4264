"""Which device and number format to compute with."""

import torch


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_fast_bfloat16(device: torch.device) -> bool:
    """Where bfloat16 is only emulated, it is several times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def sent_to(device: torch.device, values: torch.Tensor) -> torch.Tensor:
    """Start a copy without waiting for the GPU, which takes pinned memory."""
    return values.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else values
