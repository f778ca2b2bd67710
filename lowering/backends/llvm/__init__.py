"""The LLVM emitter that the CPU and CUDA share. Threads are the lanes of a gang; CUDA's gang has one."""
