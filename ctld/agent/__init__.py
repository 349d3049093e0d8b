"""Runs jobs on a node: `core` decides, `service` carries messages, `launcher` forks."""
