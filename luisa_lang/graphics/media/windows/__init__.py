"""Shows images on a desktop, in a notebook or as a video."""
