"""What scripts use of MXNet's test helpers: the check for a GPU."""


def list_gpus() -> range:
    return range(0)
