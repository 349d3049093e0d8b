#!/bin/sh
#SBATCH --job-name=pi
#SBATCH --output=pi.out
#SBATCH --time=1

awk '{ hits += $1; thrown += $2 }
     END { printf "%d darts make pi about %.3f.\n", thrown, 4 * hits / thrown }' darts-*.out
