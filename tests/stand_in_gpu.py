"""A GPU for machines with none. Its tensors lie in main memory, say that they are on `cuda:N`, and fail where those do.

It finds mixed devices, a missing `.cpu()` and a generator on the wrong device. It shows nothing of CUDA graphs, cuDNN,
bfloat16, NCCL or FAISS-GPU, and does not look inside a backward pass.
"""

import json
import os
import sys
import threading
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import torch
from ray._private.worker import global_worker
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tests import ROOT

CPU, MEMORY = torch.device("cpu"), 8 << 30
# For a driver, whose Ray workers then have the stand-in. The hook runs before a worker gets its driver's path.
_RUNTIME_ENV = {"worker_process_setup_hook": f"{__name__}.install_in_worker", "env_vars": {"PYTHONPATH": str(ROOT)}}
ON_WORKERS = {"RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps({"runtime_env": _RUNTIME_ENV})}
_thread = threading.local()
_HOST_READS = {"numpy", "__array__", "__reduce_ex__"}  # a pickle may go to a process that has no GPU
_CONVERSIONS = {"as_tensor", "asarray", "tensor"}
_ONLY_THE_FIRST_COUNTS = ("copy_", "new_", "view_as", "expand_as", "reshape_as", "_has_compatible", "backward")


def _memory(tensor):
    """Views share a storage, and so a device. A sparse tensor has none."""
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def device_of(tensor):
    return getattr(_memory(tensor), "stand_in", CPU)


def _tensors_in(values):
    if isinstance(values, (tuple, list, dict)):
        inside = values.values() if isinstance(values, dict) else values
        return [tensor for each in inside for tensor in _tensors_in(each)]
    return [values] if isinstance(values, Tensor) else []


def _marked(values, device):
    for tensor in _tensors_in(values) if device.type == "cuda" else ():
        _memory(tensor).stand_in = device
    return values


def _indexed(device):
    device = torch.device(device)
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else device


def _moved(tensor, device, dtype=None, copy=False):
    device = device_of(tensor) if device is None else _indexed(device)
    real = CPU if device.type == "cuda" else device
    return _marked(tensor.to(real, dtype or tensor.dtype, copy=copy or device != device_of(tensor)), device)


def _to(tensor, *args, copy=False, **kwargs):
    if args and isinstance(args[0], Tensor):
        return _moved(tensor, device_of(args[0]), args[0].dtype, copy)
    return _moved(tensor, *torch._C._nn._parse_to(*args, **kwargs)[:2], copy)


_MOVES = {
    "to": _to,
    "cpu": lambda tensor: _moved(tensor, CPU),
    "cuda": lambda tensor, device=None: _moved(tensor, "cuda" if device is None else device),
    "type_as": _to,
}


def _property(getter, tensor):
    name, device = getattr(getter.__self__, "__name__", None), device_of(tensor)
    own = {"device": device, "is_cuda": True, "is_cpu": False}
    return own[name] if device != CPU and name in own else _marked(getter(tensor), device)


def _operands(name, args, kwargs):
    """The tensors that CUDA wants on one device. A scalar on the CPU goes with any, unless it is the one changed."""
    if name in ("__getitem__", "__setitem__"):
        index = args[1] if isinstance(args[1], tuple) else (args[1],)
        is_gather = any(isinstance(each, list | np.ndarray) or getattr(each, "ndim", 0) for each in index)
        on_gpu = [each for each in _tensors_in(index) if each.ndim and device_of(each) != CPU]
        return [args[0], *on_gpu, *(each for each in _tensors_in(args[2:]) if is_gather and each.ndim)]
    tensors = _tensors_in((args, kwargs))
    if name.startswith(_ONLY_THE_FIRST_COUNTS):
        return tensors[:1]
    changed = tensors[:1] if name.endswith("_") and not name.endswith("__") else []
    return changed + [each for each in tensors if each.ndim or device_of(each) != CPU]


class StandInGpu(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return _property(func, args[0])
        if name in ("__set__", "device", "_parse_to"):
            return func(*args, **kwargs)
        if name in _MOVES:
            return _MOVES[name](*args, **kwargs)
        if name in _CONVERSIONS and kwargs.get("device") is not None:  # or the result would share a host's memory
            wanted = kwargs.pop("device")
            return _moved(self.__torch_function__(func, types, args, kwargs), wanted)
        devices = {device_of(each) for each in _operands(name, args, kwargs)}
        if len(devices) > 1:
            raise RuntimeError(f"{name}: expected all tensors to be on the same device, but found {devices}")
        device = next(iter(devices), CPU)
        if name in _HOST_READS and device != CPU and not kwargs.get("force"):
            raise TypeError(f"{name}: can't convert a {device} tensor. Use Tensor.cpu() to copy it to the host first.")
        if kwargs.get("device") is not None:
            device = _indexed(kwargs["device"])
            kwargs["device"] = CPU if device.type == "cuda" else device
        if (generator := kwargs.get("generator")) is not None and generator.device.type != device.type:
            raise RuntimeError(f"{name}: expected a '{device.type}' generator, but found '{generator.device.type}'")
        return _marked(func(*args, **kwargs), device)


class Generator(torch.Generator):
    def __new__(cls, device=CPU):
        return super().__new__(cls)

    def __init__(self, device=CPU):
        self._device = _indexed(device)

    @property
    def device(self):
        return self._device


def install():
    """For the rest of this process, in this thread and all that start later."""
    answers = {
        "device_count": lambda: len([each for each in os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",") if each]),
        "current_device": lambda: 0,
        "set_device": lambda device: None,
        "device": lambda device: nullcontext(),
        "mem_get_info": lambda device=None: (MEMORY, MEMORY),
        "get_device_properties": lambda device=None: SimpleNamespace(name="stand-in", total_memory=MEMORY),
        "is_bf16_supported": lambda including_emulation=True: False,
        "_lazy_init": lambda: None,
    }
    vars(torch.cuda).update(answers)
    torch.Generator = Generator
    threading.setprofile(_enter_as_thread_starts)
    _enter()


def install_in_worker():
    """Ray runs an actor's calls in threads that Python did not start. Each first unpacks its arguments."""
    unpack = global_worker.deserialize_objects

    def entering(*args, **kwargs):
        _enter()
        return unpack(*args, **kwargs)

    global_worker.deserialize_objects = entering
    install()


def _enter():
    """A mode belongs to one thread."""
    if not hasattr(_thread, "mode"):
        _thread.mode = StandInGpu().__enter__()


def _enter_as_thread_starts(*_):
    sys.setprofile(None)
    _enter()
