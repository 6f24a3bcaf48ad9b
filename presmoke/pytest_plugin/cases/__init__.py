"""`pytest --presmoke`: cases as items, run by one gate whose journal pytest follows."""
