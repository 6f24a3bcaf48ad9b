"""Set up the virtual environment of a checkout, and install extras when they are needed."""
