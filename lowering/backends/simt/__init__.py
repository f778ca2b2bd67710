"""What the back ends for GPUs share: how the threads of a dispatch are given to the hardware."""
