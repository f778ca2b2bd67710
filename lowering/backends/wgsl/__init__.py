"""The back end for Vulkan, Metal and Direct3D 12, whose drivers get their code through WGSL."""
