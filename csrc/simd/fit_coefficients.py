"""Print coefficients.h: `python csrc/simd/fit_coefficients.py > csrc/simd/coefficients.h`. Needs mpmath."""

import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple

import mpmath as mp

mp.mp.dps = 60


class Fit(NamedTuple):
    name: str
    formula: str
    function: Callable[[Any], Any]
    interval: tuple[float, float]
    weight: float  # the most that a unit error of the polynomial adds to the relative error of the result


def scaled_tail(u: Any) -> Any:
    a = 4 * (1 + u) / (1 - u)
    return (a + 4) * mp.ncdf(-a) * mp.exp(a * a / 2)


FITS = [
    Fit("exp", "(exp(r) - 1 - r) / r^2", lambda r: (mp.expm1(r) - r) / r**2, (-0.347, 0.3471), 0.3),
    Fit(
        "log",
        "(2 atanh(s) / s - 2) / z, z = s^2",
        lambda z: (2 * mp.atanh(z**0.5) / z**0.5 - 2) / z,
        (1e-20, 0.03),
        0.02,
    ),
    Fit("sin", "(sin(r) / r - 1) / z, z = r^2", lambda z: (mp.sinc(z**0.5) - 1) / z, (1e-20, 0.62), 0.7),
    Fit("cos", "(cos(r) - 1) / z, z = r^2", lambda z: (mp.cos(z**0.5) - 1) / z, (1e-20, 0.62), 0.9),
    Fit("erf", "erf(x) / x - 1, z = x^2", lambda z: mp.erf(z**0.5) / z**0.5 - 1, (1e-20, 1), 1.2),
    Fit("normal_tail", "(a + 4) exp(a^2 / 2) P(X > a), u = (a - 4) / (a + 4)", scaled_tail, (-1, 0.82), 0.5),
]


def shortest_polynomial(fit: Fit, bits: int) -> list[Any]:
    for terms in range(2, 40):
        coefficients, error = mp.chebyfit(fit.function, fit.interval, terms, error=True)
        if error * fit.weight < mp.ldexp(0.5, -bits):
            return coefficients
    raise ValueError(f"no polynomial fits {fit.name}")


def split(value: Any, widths: list[int]) -> list[Any]:
    """`value` as a sum of parts with the given numbers of significant bits."""
    parts = []
    for width in widths:
        with mp.workprec(width):
            parts.append(+value)
        value -= parts[-1]
    return parts


def print_table(kind: str, name: str, comment: str, values: list[Any]) -> None:
    numbers = ", ".join(f"{float(value):.9e}f" if kind == "float" else f"{float(value):.16e}" for value in values)
    print(f"    // {comment}\n    static constexpr {kind} {name}[] = {{")
    print(textwrap.indent(textwrap.fill(numbers + ",", 112), " " * 8))
    print("    };")


def main() -> None:
    print("// Written by fit_coefficients.py. Polynomials are Chebyshev fits, highest power first.")
    print("// clang-format off")
    print("#pragma once\n\nnamespace pullback {\n\ntemplate <class T>\nstruct Coefficients;")
    for kind, bits, short in [("float", 24, 12), ("double", 53, 33)]:
        print(f"\ntemplate <>\nstruct Coefficients<{kind}> {{")
        for fit in FITS:
            print_table(kind, fit.name, fit.formula, shortest_polynomial(fit, bits))
        exact = "in parts, all but the last short enough to multiply exactly by a small integer"
        print_table(kind, "ln2", f"log(2) {exact}", split(mp.log(2), [short, bits]))
        print_table(kind, "half_pi", f"pi / 2 {exact}", split(mp.pi / 2, [short, short, short, bits]))
        print("};")
    print("\n}  // namespace pullback")


if __name__ == "__main__":
    main()
