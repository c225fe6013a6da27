"""Cores and boards as typed values."""
