import os

from tensors import check, load

check("top", sorted(load("x"), reverse=True)[: int(os.environ["K"])], tolerance=0)
