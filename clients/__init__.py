"""Slurm's commands, one small module each."""
