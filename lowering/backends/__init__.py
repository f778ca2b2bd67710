"""The back ends, which turn a program into machine code or source text."""
