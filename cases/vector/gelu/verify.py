from statistics import NormalDist

from tensors import check, load

# The exact definition, from which the approximation strays by less than 0.0005.
check("y", (x * NormalDist().cdf(x) for x in load("x")), tolerance=5e-4)
