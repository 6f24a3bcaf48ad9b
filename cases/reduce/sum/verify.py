from math import fsum

from tensors import check, load

check("total", [fsum(load("x"))])
