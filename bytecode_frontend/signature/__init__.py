"""A call's arguments, and the guards on what a function reads from the host."""
