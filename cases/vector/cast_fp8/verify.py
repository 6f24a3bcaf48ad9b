from math import copysign

from tensors import check, load


def decode(code):
    exponent, mantissa = divmod(code, 8)
    return (1 + mantissa / 8) * 2 ** (exponent - 7) if exponent else mantissa / 8 * 2**-6


def nearest(x):
    """Search every code but 127, which is NaN. A tie goes to the even one."""
    code = min(range(127), key=lambda code: (abs(decode(code) - abs(x)), code % 2))
    return copysign(decode(code), x)


check("y", map(nearest, load("x")), tolerance=0)
