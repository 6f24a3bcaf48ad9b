from operator import mul

from tensors import check, load, load_rows

SIDE = 48

border = [0] * (SIDE + 2)
padded = [border, *([0, *row, 0] for row in load_rows("image", SIDE)), border]
weights = load("weights")


def window(i, j):
    return [value for row in padded[i : i + 3] for value in row[j : j + 3]]


check("out", (sum(map(mul, window(i, j), weights)) for i in range(SIDE) for j in range(SIDE)))
