#!/bin/sh
#SBATCH --job-name=darts
#SBATCH --array=1-4%2
#SBATCH --output=darts-%a.out
#SBATCH --time=2

# Each task throws darts at a square, and prints how many land in its quarter circle.
awk -v seed="$SLURM_ARRAY_TASK_ID" 'BEGIN {
    srand(seed)
    for (thrown = 0; thrown < 500000; thrown++) hits += rand() ^ 2 + rand() ^ 2 < 1
    print hits, thrown
}'
