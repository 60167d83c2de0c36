"""The code generator, of which only the options exist."""

from pullback._inductor import config
