"""Transformations and analyses of the IR. `lowering.program` puts them in order."""
