#!/usr/bin/env python3
"""Fits the coefficients in include/sluice/formulas.

Each fit minimises the worst weighted error on a grid, by repeated linear programming. The
coefficients are rounded to f32 one at a time, and the rest refitted to absorb the rounding.
"""

import argparse
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import NDArray
from scipy.optimize import least_squares, linprog
from scipy.special import erfcx, expit

Array = NDArray[Any]
FORMULAS = Path(__file__).resolve().parent.parent / "include" / "sluice" / "formulas"
POINTS = 2001


@dataclass(frozen=True)
class Fit:
    file: str
    start: list[float]
    error: Callable[[Array], Array]  # at each grid point, for the given coefficients
    unit: float  # the size of error to expect, which keeps the solver's tolerances in scale


def gelu_cdf(x: Array) -> Array:
    return np.asarray(expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def exp2() -> Fit:
    """2^f = 1 + f P(f), in relative error. The 1 is fixed so that 2^0 is exact."""
    f = np.linspace(-0.5, 0.5, POINTS)
    return Fit("exp2.h", [0.7, 0.2, 0, 0, 0], lambda c: (1 + f * polyval(f, c)) / 2**f - 1, 1e-7)


def logistic() -> Fit:
    """2^f = A(f) / (4 B(f)) for a monic cubic and a monic quadratic, in relative error.

    A(0) = 4 B(0), so that Sigmoid(0) is one half.
    """
    f = np.linspace(-0.5, 0.5, POINTS)

    def error(c: Array) -> Array:
        cubic = polyval(f, [4 * c[0], c[2], c[3], 1])
        return np.asarray(cubic / (4 * polyval(f, [c[0], c[1], 1])) / 2**f - 1)

    return Fit("logistic.h", [41.6, -11.5, 69.3, 12.0], error, 1e-7)


def tanh() -> Fit:
    """tanh a = a (R(z) / Q(z) + P(z)) with z = a^2 and a monic Q, in relative error.

    Rounding in f32 adds ten times the fit's own error, and how much varies with the last bits of
    the coefficients. Among ends of the grid from 7.9 to 8.25, 8.05 gives the least.
    """
    a = np.linspace(1e-3, 8.05, POINTS)
    z = a * a

    def error(c: Array) -> Array:
        quotient = polyval(z, c[3:6]) / polyval(z, [*c[:3], 1])
        return np.asarray(a * (quotient + polyval(z, c[6:])) / np.tanh(a) - 1)

    return Fit("tanh.h", [4300, 2000, 100, 4100, 460, 7.8, 0.05, -7e-5, 1e-7], error, 1e-7)


def gelu_erf() -> Fit:
    """erfcx(a / sqrt 2) / 2 = (1/2 + a P(a)) / (1 + a Q(a)), in relative error.

    The tail, a > 3, may be 60 times worse than the core. Past 11.7, GeluErf is under 1e-30.
    """
    a = np.concatenate([np.linspace(0, 3, POINTS), np.linspace(3.001, 11.7, POINTS)])
    exact = erfcx(a / np.sqrt(2)) / 2
    weight = np.where(a <= 3, 1, 1 / 60)

    def error(c: Array) -> Array:
        ratio = (0.5 + a * polyval(a, c[:3])) / (1 + a * polyval(a, c[3:]))
        return np.asarray(weight * (ratio / exact - 1))

    return Fit("gelu_erf.h", [0.3, 0.09, 0.009, 1.4, 0.8, 0.2, 0.02], error, 1e-7)


def fast_gelu() -> Fit:
    """a GeluCdf(-a) = a ((7 - a) P(a))^8, in absolute error."""
    a = np.linspace(0, 7, POINTS)
    exact = a * gelu_cdf(-a)
    return Fit(
        "fast_gelu.h", [0.13, 0, 0], lambda c: a * ((7 - a) * polyval(a, c)) ** 8 - exact, 1e-4
    )


def fast_gelu_cdf() -> Fit:
    """GeluCdf(-a) = ((3.75 - a) P(a))^2, in absolute error."""
    a = np.linspace(0, 3.75, POINTS)
    exact = gelu_cdf(-a)
    return Fit(
        "fast_gelu.h", [0.19, 0, 0, 0], lambda c: ((3.75 - a) * polyval(a, c)) ** 2 - exact, 1e-4
    )


def minimax(fit: Fit, start: Array, first_free: int) -> Array:
    """Moves the coefficients from `first_free` on to where the worst error is least."""
    free = np.eye(len(start))[first_free:]
    c = start
    for _ in range(6):
        error = fit.error(c) / fit.unit
        # A complex step gives derivatives without cancellation, and QR well-scaled columns.
        slopes = np.column_stack([fit.error(c + 1e-30j * e).imag / 1e-30 for e in free])
        q, r = np.linalg.qr(slopes / fit.unit)
        ones = np.ones((len(error), 1))
        step = linprog(
            [0] * len(free) + [1],
            A_ub=np.block([[q, -ones], [-q, -ones]]),
            b_ub=np.concatenate([-error, error]),
            bounds=(None, None),
        )
        c = c + np.linalg.solve(r, step.x[:-1]) @ free
    return c


def solve(fit: Fit) -> Array:
    c: Array = least_squares(lambda c: fit.error(c) / fit.unit, fit.start, x_scale="jac").x
    for i in range(len(c)):
        c = minimax(fit, c, i)
        c[i] = np.float32(c[i])
    return c


def literal(value: float) -> str:
    return re.sub(r"\.?0*p", "p", float(value).hex()) + "f"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail unless the headers hold them")
    check = parser.parse_args().check
    stale = False
    for make in (exp2, logistic, tanh, gelu_erf, fast_gelu, fast_gelu_cdf):
        fit = make()
        c = solve(fit)
        literals = [literal(value) for value in c]
        print(f"{make.__name__}: worst error {abs(fit.error(c)).max():.3g}\n ", ", ".join(literals))
        if check and not re.search(".*".join(map(re.escape, literals)), read(fit), re.DOTALL):
            print(f"{fit.file} does not hold these coefficients", file=sys.stderr)
            stale = True
    return int(stale)


def read(fit: Fit) -> str:
    return (FORMULAS / fit.file).read_text(encoding="utf-8")


if __name__ == "__main__":
    sys.exit(main())
