"""A script that starts its own ranks."""

import sys

import torch.distributed as dist
import torch.multiprocessing as mp


def train(rank, size):
    dist.init_process_group("gloo", **({"rank": rank, "world_size": size} if size else {}))
    print(f"trains as one of {dist.get_world_size()}")


if __name__ == "__main__":
    mp.spawn(train, (int(sys.argv[2]),), nprocs=int(sys.argv[1]), start_method="fork")
