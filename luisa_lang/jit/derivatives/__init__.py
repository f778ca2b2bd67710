"""The derivatives of whole programs, by their arrays and numbers."""
