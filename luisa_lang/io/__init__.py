"""Files, commands and sockets, from a running kernel."""
