from math import exp, fsum

from tensors import check, load_rows

WIDTH = 200


def softmax(row):
    total = fsum(map(exp, row))
    return [exp(x) / total for x in row]


check("y", (y for row in load_rows("x", WIDTH) for y in softmax(row)))
