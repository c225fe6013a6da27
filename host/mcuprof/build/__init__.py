"""A C library in, a firmware Image out."""
