"""Run a command of the user on leased cards, as `presmoke exec` does."""
