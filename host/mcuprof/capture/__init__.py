"""The wire protocol, and readers of other tools' logs."""
