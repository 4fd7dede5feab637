"""A job that a GPU cannot hold. No other try would fit either."""

import torch

import distrec


class TooLarge(distrec.Model):
    reads = "baskets"

    def forward(self, vectors, mask):
        if vectors.requires_grad and len(vectors) > 16:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 GiB")
        return vectors.sum(1)


def test_it_is_tried_once_and_the_message_has_the_remedy(quick_cli, ray_address, planted_csv, tmp_path):
    options = "--model", f"{__name__}:TooLarge", "--address", ray_address, "--workers", 1, "--user-col", "none"
    done = quick_cli("train", planted_csv, "--out", tmp_path / "run", *options, status=1)
    assert "Lower train.batch_size" in done.stderr and "Starting again" not in done.stdout
