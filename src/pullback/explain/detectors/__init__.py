"""One detector a file. Each listens to the shared record and words its own findings."""

from pullback.explain.detectors.base import Detector
from pullback.explain.detectors.constants import Constants
from pullback.explain.detectors.growing_graph import GrowingGraph
from pullback.explain.detectors.lost_gradient import LostGradient
from pullback.explain.detectors.needless_retain import NeedlessRetain
from pullback.explain.detectors.non_finite import NonFinite
from pullback.explain.detectors.non_leaf_grad import NonLeafGrad
from pullback.explain.detectors.overwritten import Overwritten
from pullback.explain.detectors.repeated_backward import RepeatedBackward
from pullback.explain.detectors.stale_gradient import StaleGradient
from pullback.explain.detectors.unreached import Unreached

DETECTORS: list[type[Detector]] = [
    NonFinite,
    StaleGradient,
    LostGradient,
    Constants,
    Unreached,
    GrowingGraph,
    RepeatedBackward,
    Overwritten,
    NeedlessRetain,
    NonLeafGrad,
]
