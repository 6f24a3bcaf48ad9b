"""What any package may need: errors, files, git, signals and text."""
