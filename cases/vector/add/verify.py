from operator import add

from tensors import check, load

check("z", map(add, load("x"), load("y")))
