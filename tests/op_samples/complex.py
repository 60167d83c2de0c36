"""The ops that only complex tensors have. tests/complex puts the rest of the table to complex operands too."""

from op_checks import sample

from pullback._ops.linalg.decompositions import _spectrum


def of_pairs(name, function, *shapes, **options):
    """`function` of complex tensors, each made of two inputs. A complex result counts as its two parts."""

    def run(t, *parts):
        result = function(t, *[t.complex(*parts[i : i + 2]) for i in range(0, len(parts), 2)])
        results = result if isinstance(result, (tuple, list)) else [result]
        return [t.view_as_real(each.resolve_conj()) if each.is_complex() else each for each in results]

    sample(f"complex {name}", run, *[shape for shape in shapes for _ in range(2)], **options)


def parts_written(t, z):
    z = z * 1
    row, flipped = z[0], z.imag.t()
    z.real[1:] = z.imag[:-1].exp()
    t.view_as_real(z)[0, :, 1].mul_(z.real[1])
    return row * flipped[:, 0], z


def pairs_written(t, z):
    pairs = t.stack([z.real, z.imag], -1)
    wide = t.view_as_complex(pairs)[0].expand(2, -1)
    t.view_as_complex(pairs[1:]).mul_(z[:1])
    return wide * z[:2], pairs


of_pairs("abs", lambda t, z: z.abs(), (2, 3))
of_pairs("sgn", lambda t, z: z.sgn(), (2, 3))
of_pairs("angle", lambda t, z: z.angle(), (3,))
of_pairs("conj", lambda t, z, w: z.conj() * w, (2, 3), (3,))
of_pairs("dot", lambda t, z, w: [z @ w, t.vdot(z, w)], (3,), (3,))
of_pairs("log1p", lambda t, z: z.log1p(), (3,), low=-0.4, high=0.6)
of_pairs("polar", lambda t, z: t.polar(z.real.abs(), z.imag), (3,))
of_pairs("cast", lambda t, z: z.cdouble().to(t.complex128, copy=True).conj() * z.real, (3,))
of_pairs("parts written", parts_written, (3, 2), stretches=False, like_pytorch=False)  # it refuses the writes
of_pairs("pairs written", pairs_written, (3, 2), stretches=False)
of_pairs("slogdet", lambda t, z: t.linalg.slogdet(z + 6 * t.eye(3)), (2, 3, 3), stretches=False)
of_pairs("svd", lambda t, z: (found := t.linalg.svd(z, False)).U @ found.Vh, (3, 2), stretches=False)
of_pairs(  # only large matrices of complex64 reach this primitive
    "spectrum",
    lambda t, z: [_spectrum(z[:2] + z[:2].mH, "L")[0], _spectrum(z, None)[0]],
    (3, 2),
    stretches=False,
    like_pytorch=False,
)
of_pairs("eigh", lambda t, z: (V := t.linalg.eigh(z + z.mH)[1])[:, :1] @ V.mH[:1], (3, 3), stretches=False)


def spectral_function(t, A):
    """It depends on neither the order of the eigenvalues nor the phases of the vectors."""
    values, vectors = t.linalg.eig(A)
    return vectors * values.unsqueeze(-2) @ vectors.mH


of_pairs("eig", spectral_function, (3, 3), stretches=False)
of_pairs("eig of a real matrix", lambda t, z: spectral_function(t, z.real + z.imag), (2, 3, 3), stretches=False)
of_pairs("fft", lambda t, z: t.fft.fft(z, 5, 0) ** 2, (3, 2))
of_pairs("ifftn", lambda t, z: t.fft.ifftn(z, norm="ortho") ** 2, (2, 3, 2))
for n in (1, 4, 5):
    of_pairs(f"rfft2 {n}", lambda t, z, n=n: t.fft.rfft2(z.real * z.imag, (n, 3), (2, 0)) ** 2, (3, 2, 4))
    of_pairs(f"irfft {n}", lambda t, z, n=n: t.fft.irfft(z, n) ** 2, (2, 3))
of_pairs("hfft2", lambda t, z: t.fft.hfft2(z, norm="forward") ** 2, (3, 3))
of_pairs("ihfft", lambda t, z: t.fft.ihfft(z.real + z.imag) ** 2, (2, 4))
of_pairs("istft", lambda t, z, w: t.istft(z, 6, 2, 4, w.abs() + 1, length=7), (4, 4), (4,), stretches=False)
