"""A Graph in, a Program and its C library out."""
