from tensors import check, load_rows

COLUMNS = 70

rows = load_rows("x", COLUMNS)
check("y", (row[j] for j in range(COLUMNS) for row in rows), tolerance=0)
