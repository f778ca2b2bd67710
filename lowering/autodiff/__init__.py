"""Forward and reverse differentiation of the IR."""
