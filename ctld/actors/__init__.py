"""The five actors, their supervisor and their mailboxes: thin shells round model and policy."""
