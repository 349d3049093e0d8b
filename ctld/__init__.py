"""A workload manager for Linux clusters."""
