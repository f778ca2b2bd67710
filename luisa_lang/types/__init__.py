"""Numbers, vectors, matrices, structs and arrays. The same code runs on the host and while compiling."""
