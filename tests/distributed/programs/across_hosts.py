"""One averaged gradient of 8 MB. Each rank prints its network namespace and its place on its host."""

import os

import torch
import torch.distributed as dist

dist.init_process_group()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1000, 1000, dtype=torch.float64), init_sync=False)
model(torch.full((1000,), float(dist.get_rank()), dtype=torch.float64)).sum().backward()
assert (model.module.weight.grad == 0.5).all()
place = f"{os.environ['LOCAL_RANK']}/{os.environ['LOCAL_WORLD_SIZE']}"
os.write(1, f"{os.readlink('/proc/self/ns/net')} {place}\n".encode())
