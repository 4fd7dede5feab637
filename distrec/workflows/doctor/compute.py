"""Whether workers can compute on their GPUs, search with FAISS, and add up a tensor between them."""

import secrets
import socket
from collections import Counter
from datetime import timedelta
from functools import partial

import numpy as np
import torch
from torch import distributed

from distrec.data.ragged import Ragged
from distrec.models.queries import Queries
from distrec.retrieval.item_matrix import ItemMatrix
from distrec.retrieval.scan import scan
from distrec.runtime.cluster import Workers
from distrec.runtime.errors import ClusterError
from distrec.runtime.hardware import gpu_fault
from distrec.workflows.doctor.on_ray import Agents, by_fault

_ITEMS, _DIM, _SUMMED_FLOATS = 20_000, 64, 1 << 20


def gpu_warning(agents: Agents, workers: Workers) -> str | None:
    """What a job would say of GPUs that torch cannot use. Raises InputError where a job would."""
    faults = agents.run(gpu_fault, "") if workers.use_gpu else {}
    return (
        workers.without_gpu(by_fault({name: fault or "" for name, fault in faults.items()}))
        if any(faults.values())
        else None
    )


def check_gpus(agents: Agents, workers: Workers) -> str:
    if not workers.use_gpu:
        return "none in use, so workers run on CPUs"
    remedy = "Install a CUDA build of torch that suits the node's NVIDIA driver, or set cluster.gpu=false."
    kinds = Counter(agents.run(_tried_gpu, remedy).values())
    return ", ".join(f"{count} x {kind}" for kind, count in kinds.items())


def check_search(agents: Agents, workers: Workers) -> str:
    package, device = ("faiss-gpu", "GPU") if workers.use_gpu else ("FAISS", "CPU")
    remedy = f"Install {package} again there, with faiss-cpu and faiss-gpu both removed first."
    agents.run(partial(_try_search, workers.use_gpu), remedy)
    return f"FAISS and the exact search on the {device} agree with the torch scan on every worker"


def check_collective(agents: Agents, workers: Workers) -> str:
    """A failure may leave the agents waiting for each other, so this comes last."""
    backend = "nccl" if workers.use_gpu else "gloo"
    remedy = (
        "Let the nodes reach each other on all TCP ports, and set "
        f"{backend.upper()}_SOCKET_IFNAME on each to the interface that joins them."
    )
    if workers.local_folder:  # as in training, where a TCP store would listen on every interface
        meeting = (workers.local_folder / f"rendezvous-{secrets.token_hex(4)}").as_uri()
    else:
        host, port = agents.addresses[0], next(iter(agents.run(_free_port, remedy).values()))
        meeting = f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"
    agents.run(
        [partial(_try_sum, backend, meeting, rank, len(agents), agents.seconds) for rank in range(len(agents))], remedy
    )
    hosts = len(set(agents.addresses))
    return f"{backend} summed a tensor across {workers} on {hosts} machine{'s' * (hosts > 1)}"


def _tried_gpu() -> str:
    ones = torch.ones(64, 64, dtype=torch.bfloat16, device="cuda")
    if not (ones @ ones == len(ones)).all():
        raise ClusterError("its GPU gives a wrong bf16 product")
    properties = torch.cuda.get_device_properties()
    return f"{properties.name} ({properties.total_memory / 2**30:.0f} GiB)"


def _try_search(use_gpu: bool) -> None:
    # A FAISS that cannot be imported must fail this check alone.
    from distrec.retrieval.faiss_index import CpuIndex, GpuIvfIndex
    from distrec.retrieval.ivf_lists import IvfLists

    rng = np.random.default_rng(0)
    ivf, asked = (
        IvfLists.of(rng.standard_normal((_ITEMS, _DIM), "f")),
        torch.from_numpy(rng.standard_normal((32, _DIM), "f")),
    )
    items = ItemMatrix.on([torch.device("cuda:0" if use_gpu else "cpu")], torch.from_numpy(ivf.vectors))
    index = GpuIvfIndex(items, ivf.centres, ivf.offsets) if use_gpu else CpuIndex(ivf)  # it checks itself
    expected = scan(Queries.single(asked), items, 20, Ragged.empty(len(asked))).scores
    if not np.allclose(index.search(asked.to(items.device), 20)[0].cpu(), expected, atol=1e-3):
        raise ClusterError("the search and the torch scan find different items")


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return probe.getsockname()[1]


def _try_sum(backend: str, meeting: str, rank: int, ranks: int, seconds: float) -> None:
    distributed.init_process_group(backend, meeting, timedelta(seconds=seconds), ranks, rank)
    values = torch.full((_SUMMED_FLOATS,), rank + 1.0, device="cuda" if backend == "nccl" else "cpu")
    distributed.all_reduce(values)
    right = (values == ranks * (ranks + 1) // 2).all().item()
    distributed.destroy_process_group()
    if not right:
        raise ClusterError("the sum across workers is wrong")
