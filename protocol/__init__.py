"""What crosses the client socket: framing, and Slurm's value syntax."""
