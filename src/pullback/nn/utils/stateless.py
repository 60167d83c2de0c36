"""The old home of `func.functional_call`."""

from pullback.func import functional_call as functional_call
