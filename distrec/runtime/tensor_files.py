"""Safetensors files, which are plain and mapped, or else packed: compressed without loss, and read into memory."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]
_PACKED = "packed"  # in a file's metadata: each tensor's type and shape


def load_tensors(file: Path) -> Tensors:
    tensors, forms = load_file(file), _forms(file)
    return {name: _unpacked(each, *forms[name]) for name, each in tensors.items()} if forms else tensors


def save_tensors(tensors: Tensors, file: Path, packed: bool = False) -> None:
    if not packed:
        save_file(tensors, file)
        return
    forms = {name: [str(each.dtype).removeprefix("torch."), each.shape] for name, each in tensors.items()}
    save_file({name: _packed(each) for name, each in tensors.items()}, file, {_PACKED: json.dumps(forms)})


def is_packed(file: Path) -> bool:
    return bool(_forms(file))


def _forms(file: Path) -> dict[str, tuple[str, list[int]]]:
    with safe_open(file, "pt") as opened:
        return json.loads((opened.metadata() or {}).get(_PACKED, "{}"))


def _packed(tensor: torch.Tensor) -> torch.Tensor:
    """All first bytes, then all second ones, as in Parquet's byte stream split: a number's high bytes vary little."""
    planes = _bytes_of(tensor.contiguous()).T.tobytes()
    return torch.from_numpy(np.frombuffer(pa.Codec("zstd", 3).compress(planes), np.uint8).copy())


def _unpacked(packed: torch.Tensor, dtype: str, shape: list[int]) -> torch.Tensor:
    tensor = torch.empty(shape, dtype=getattr(torch, dtype))
    planes = np.frombuffer(pa.decompress(packed.numpy(), tensor.nbytes, "zstd"), np.uint8)
    for own, plane in zip(_bytes_of(tensor).T, planes.reshape(tensor.itemsize, tensor.numel()), strict=True):
        own[:] = plane
    return tensor


def _bytes_of(tensor: torch.Tensor) -> np.ndarray:
    """A view of [numbers, bytes of one]."""
    flat = tensor.reshape(-1) if tensor.numel() else tensor.new_empty(0)
    return flat.view(torch.uint8).numpy().reshape(tensor.numel(), tensor.itemsize)
