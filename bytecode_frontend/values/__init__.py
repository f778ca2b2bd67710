"""What a kernel computes with. Each value works on the host, and emits IR while a kernel is compiled."""
