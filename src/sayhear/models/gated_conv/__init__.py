"""A small encoder for a CPU."""
