"""What ctld says it is."""

VERSION = "0.1.0"

# The release whose options and output the commands follow. Tools choose features by it.
SLURM_VERSION = "22.05.8"
