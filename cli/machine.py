"""Fits a training process to the CPU it runs on."""

import ctypes
import platform

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def has_fast_bfloat16() -> bool:
    """Elsewhere it is emulated: slower than float32, and missing for LSTMs."""
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def keep_freed_memory() -> None:
    """By default glibc returns each large tensor to the kernel, so every step pays for its pages again."""
    if platform.libc_ver()[0] == "glibc":
        allocator = ctypes.CDLL(None)
        allocator.mallopt(_M_MMAP_MAX, 0)
        allocator.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
