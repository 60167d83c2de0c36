from cupy_backends.cuda.api.driver import *  # noqa: F403
