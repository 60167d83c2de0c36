"""Record the cases from the real library. In an environment of its own, from tests/mxnet:

pip install --no-deps mxnet==1.9.1 && pip install numpy==1.23.5 requests
python -m recorded
"""

import mxnet

from . import CASES, write

if (mxnet.__name__, mxnet.__version__) != ("mxnet", "1.9.1"):
    raise SystemExit("record from the real MXNet 1.9.1")
write({name: case(mxnet) for name, case in CASES.items()})
