"""The TCP port for other hosts. Only a controller that is configured for one imports this."""
