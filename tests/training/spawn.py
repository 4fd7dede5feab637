"""Real gloo ranks, without Ray."""

import multiprocessing

import torch
import torch.distributed as dist

# These take seconds to import, which a fork saves each rank.
multiprocessing.set_forkserver_preload(["distrec.training.retriever_task", "pytest"])


def on_ranks(count, folder, function, *arguments):
    """What `function(rank, *arguments)` returns on each rank."""
    given = count, folder, function, arguments
    torch.multiprocessing.start_processes(_rank_main, given, nprocs=count, start_method="forkserver")
    return [torch.load(folder / f"result-{rank}", weights_only=False) for rank in range(count)]


def _rank_main(rank, count, folder, function, arguments):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", (folder / "rendezvous").as_uri(), rank=rank, world_size=count)
    torch.save(function(rank, *arguments), folder / f"result-{rank}")
    dist.destroy_process_group()
