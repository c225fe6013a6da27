"""The Profile, its statistics and comparison."""
