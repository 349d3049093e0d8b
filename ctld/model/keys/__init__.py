"""The `Key=Value` settings of slurm.conf and scontrol: one table row for each."""
