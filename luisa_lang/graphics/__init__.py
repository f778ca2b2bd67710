"""Libraries for renderers, written in the language."""
