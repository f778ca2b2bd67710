"""A small scalar IR: typed, structured and in SSA form."""
