"""The CPU back end: gangs of SIMD lanes, spread over all cores."""
