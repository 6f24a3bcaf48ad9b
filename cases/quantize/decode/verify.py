from tensors import check, load

# The round trip may lose half a step, and no more.
[scale] = load("scale")
check("restored", load("x"), tolerance=0.501 * scale)
