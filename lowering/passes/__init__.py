"""Passes, which rewrite the IR. `pipeline` puts them in order."""
