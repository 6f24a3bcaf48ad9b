"""Read npu-smi, choose the pool, and lease cards host-wide."""
