"""The sockets: who is calling, and limits on what they send."""
