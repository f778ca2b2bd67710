"""The CUDA back end: the shared emitter at one lane, compiled by NVVM."""
