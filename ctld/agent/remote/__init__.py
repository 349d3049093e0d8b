"""`ctld agent`: the agent of a host that reaches the controller over mutual TLS."""
