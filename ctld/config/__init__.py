"""slurm.conf to a checked, frozen value."""
