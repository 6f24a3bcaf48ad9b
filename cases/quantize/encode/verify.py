from tensors import check, load

values, [scale] = load("x"), load("scale")
check("scale", [max(map(abs, values)) / 127], tolerance=1e-7)
check("codes", (round(value / scale) for value in values), tolerance=0)
