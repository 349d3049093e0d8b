"""The `ctld` command."""
