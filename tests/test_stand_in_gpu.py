"""The stand-in fails where a GPU would. tests/cli/test_logical_gpu.py runs the whole job on it."""

import subprocess

import pytest
import torch

import distrec
from tests import ROOT
from tests.stand_in_gpu import Generator, StandInGpu


class Centred(distrec.Model):
    def forward(self, vectors, mask):
        return (vectors * mask[..., None]).sum(1) - float(self.on_host(vectors.detach()).numpy().mean())

    def on_host(self, tensor):
        return tensor.cpu()


class WithoutCpu(Centred):
    def on_host(self, tensor):
        return tensor


def test_a_planted_missing_cpu_is_caught(python, planted_csv):
    code = f"""
import distrec
from tests.stand_in_gpu import install
from tests.test_stand_in_gpu import Centred, WithoutCpu
install()
settings = {{"model.dim": 4, "train.second_stage": False, "cluster.cuda_graphs": False}}
for model in (Centred, WithoutCpu):
    distrec.fit({str(planted_csv)!r}, model=model, epochs=1, settings=settings, final=False, verbose=True)
    print("Passed with", model.__name__)
"""
    done = subprocess.run([python, "-c", code], capture_output=True, text=True, timeout=900, cwd=ROOT)
    assert "Centred in this process, on cuda:0" in done.stdout and "Passed with Centred" in done.stdout, (
        done.stdout + done.stderr
    )
    assert "Passed with WithoutCpu" not in done.stdout and "Use Tensor.cpu()" in done.stderr


def test_a_large_catalogs_examples_rankers_and_lists_stay_on_the_gpu(python):
    code = """
import numpy as np, torch, distrec, distrec.training.job
from distrec.data.query import QueryBatch
from distrec.data.ragged import Ragged
from distrec.recommend.pipeline import Pipeline
from tests.recommend.customers.shop import QUICK, shop_log
from tests.stand_in_gpu import install
install()
distrec.training.job.AUTO_ITEMS = 0
settings = QUICK | {"cluster.cuda_graphs": False, "train.epochs": 1, "customers.cuts": 3}
bundle = distrec.fit(shop_log().drop("order_number"), settings=settings, final=False, verbose=True)._bundle
batch = QueryBatch.of(Ragged.from_lists([[each] for each in range(50)]))
on_gpu, on_cpu = (Pipeline(bundle, gpus=gpus).top_k(batch, 5)[0].items for gpus in ([torch.device("cuda:0")], []))
print(sorted(bundle.rankers), np.mean(on_gpu == on_cpu) > 0.95)
"""
    done = subprocess.run([python, "-c", code], capture_output=True, text=True, timeout=900, cwd=ROOT)
    assert "on cuda:0" in done.stdout and "Going on with" not in done.stdout, done.stdout + done.stderr
    assert "'customer'] True" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize(
    "fault",
    [
        lambda gpu, host: gpu + host,
        lambda gpu, host: torch.cat([gpu[1:], host]),
        lambda gpu, host: host[gpu.long()],
        lambda gpu, host: gpu.__setitem__(host.long(), host),
        lambda gpu, host: (gpu * 2).T.numpy(),
        lambda gpu, host: gpu.normal_(generator=Generator()),
    ],
)
def test_it_refuses_what_cuda_refuses(fault, monkeypatch):
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: None)
    with StandInGpu():
        host = torch.ones(2, 2)
        gpu = torch.as_tensor(host, device="cuda")
        fault(host.clone(), host)
        assert (gpu[host.long()] * torch.tensor(2)).is_cuda and gpu.cpu().is_cpu and host.is_cpu
        with pytest.raises((RuntimeError, TypeError), match=r"same device|Tensor.cpu|generator"):
            fault(gpu, host)
