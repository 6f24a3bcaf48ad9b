"""One run from its start to its verdict. `gate.py` reads as the pipeline."""
