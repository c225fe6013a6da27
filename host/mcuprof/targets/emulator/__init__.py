"""Cortex-M cores on Unicorn, in a process of their own."""
