"""What kernels call, written over the types."""
