"""One table of options, which yields the flags, the variables, the config keys and their page."""
