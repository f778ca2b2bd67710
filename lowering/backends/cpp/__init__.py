"""The C++ back end: a table over the operations, and a walk over the structured IR."""
