"""Special functions, with CuPy's loops: most turn float16 into float64."""

import numpy as np
import scipy.special
from cupy import _array, _ufuncs


def _widening(function):
    return lambda *operands: function(*[each.astype(float) for each in operands])


for _names, _types in {
    "erf erfc erfcx ndtr log_ndtr expit logit": "e->d f->f d->d",
    "erfinv erfcinv ndtri entr": "f->f d->d",
    "gamma gammaln digamma": "l->d e->d f->f d->d",
    "i0 i1 j0 j1 y0 y1 k0 k1": "l->d L->d e->d f->f d->d",
    "xlogy xlog1py": "ee->d ll->d LL->d ff->f dd->d",
    "gammainc gammaincc zeta": "ff->f dd->d",
    "betaln": "ll->d LL->d ee->d ff->f dd->d",
    "betainc": "fff->f ddd->d",
}.items():
    for _name in _names.split():
        globals()[_name] = _ufuncs.ufunc(_name, _types.split(), _widening(getattr(scipy.special, _name)))


def _scaled_afterwards(name, factor):
    """As in CuPy, this overflows where the unscaled function or the factor does."""
    unscaled = getattr(scipy.special, name)
    return _ufuncs.ufunc(f"{name}e", globals()[name].types, _widening(lambda x: factor(x) * unscaled(x)))


i0e, i1e = (_scaled_afterwards(name, lambda x: np.exp(-abs(x))) for name in ("i0", "i1"))
k0e, k1e = (_scaled_afterwards(name, np.exp) for name in ("k0", "k1"))


@_array.quiet
def polygamma(n, x):
    """Both arguments must be arrays."""
    values = scipy.special.polygamma(_array.raw(n), _array.raw(x).astype(float))
    return _array.fresh(values.astype("f" if n.dtype == x.dtype == "f" else "d"))
