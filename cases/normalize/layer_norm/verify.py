from math import sqrt
from statistics import mean, pvariance

from tensors import check, load_rows

WIDTH = 256


def layer_norm(row):
    center, spread = mean(row), sqrt(pvariance(row) + 1e-5)
    return [(x - center) / spread for x in row]


check("y", (y for row in load_rows("x", WIDTH) for y in layer_norm(row)))
