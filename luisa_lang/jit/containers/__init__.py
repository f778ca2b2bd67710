"""Lists, dicts and sets that a program allocates."""
