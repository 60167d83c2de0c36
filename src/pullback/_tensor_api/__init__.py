"""What makes ops the functions of the package and the methods of Tensor.

Importing this loads the ops that make tensors, and those that the core itself applies. The rest load on first use.
"""

from pullback._tensor_api import publication  # first, so that it receives every declaration

# isort: split
from pullback._core.rules import repair
from pullback._ops import copying
from pullback._ops.complex import parts
from pullback._ops.creation import casts, factories
from pullback._ops.indexing import mutation, subscripts
from pullback._ops.pointwise import arithmetic, comparison, rounding
from pullback._ops.random import generators
from pullback._ops.reductions import summing
from pullback._ops.shape import views
from pullback._tensor_api import absent_members, construction, printing, saved_names, storage
from pullback._transforms import batching, forward_mode  # here, so that their features attach in a fixed order
