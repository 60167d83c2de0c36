"""The compiler's own calls that libraries make. Everything runs eagerly."""

from pullback import _absent
from pullback._dynamo import config
from pullback._dynamo.eval_frame import OptimizedModule
from pullback.compiler import allow_in_graph, assume_constant_result, disable, is_compiling, reset

graph_break = mark_dynamic = maybe_mark_dynamic = mark_static = mark_static_address = _absent.no_effect
