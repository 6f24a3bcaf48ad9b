"""Read Ascend profiler output and say where a job spends its time."""
