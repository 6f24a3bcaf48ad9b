"""The sources of cases: directories, and the three kinds of `[[suite]]`."""
