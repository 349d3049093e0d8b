"""State, events and apply: no I/O, no clock, no Trio."""
