#!/bin/sh
#SBATCH --job-name=hello
#SBATCH --output=hello.out
#SBATCH --time=1

echo "Hello from job $SLURM_JOB_ID on $SLURMD_NODENAME."
