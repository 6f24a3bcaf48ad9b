import os
from math import fsum
from operator import mul

from tensors import check, load, load_rows

n = int(os.environ["N"])
b = load("b")
columns = [b[j::n] for j in range(n)]
check("c", (fsum(map(mul, row, column)) for row in load_rows("a", n) for column in columns))
