"""From a code object to structured operations that are the same on every Python version."""
