"""The IR, its passes, and the back ends that turn it into machine code."""
