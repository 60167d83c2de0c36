"""Prints what a rank finds before it has imported anything."""

import os

found = [os.environ.get(name, "-") for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_PORT")]

import torch  # noqa: E402

os.write(1, f"{' '.join(found)} {torch.get_num_threads()}\n".encode())
