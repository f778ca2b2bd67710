"""Analyses, which answer questions about the IR and leave it unchanged."""
