from cupy_backends.cuda.api.runtime import *  # noqa: F403
