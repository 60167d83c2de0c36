"""Running one model on several devices."""

from pullback.nn.parallel.data_parallel import DataParallel, data_parallel
from pullback.nn.parallel.distributed import DistributedDataParallel
from pullback.nn.parallel.scatter_gather import gather, parallel_apply, replicate, scatter
