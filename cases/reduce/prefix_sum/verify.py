from itertools import accumulate

from tensors import check, load

check("totals", accumulate(load("x")), tolerance=1e-4)
