"""Find the cases of a project, apply overrides, select, and check dependencies."""
