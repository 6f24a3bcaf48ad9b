"""The files that asc-devkit's `run_presmoke.sh` also wrote, in its formats."""
