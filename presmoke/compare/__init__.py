"""This run against another: a baseline, another commit, a bisection and the kernel gate."""
