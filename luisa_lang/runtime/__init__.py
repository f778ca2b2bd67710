"""Kernels, devices, buffers and streams."""
