#!/bin/sh
# Jobs that need scarce nodes go first for them, and those nodes do not idle meanwhile.
. "$(dirname "$0")/scratch.sh"
start_cluster scarce-nodes.conf

show 'for i in 1 2 3 4 5; do sbatch -Q -J plain --wrap "sleep 600"; done'
await 4 RUNNING
show 'sbatch -Q -J mpi -C ib --wrap "sleep 600"'
show 'sbatch -Q -J big --mem=32G --wrap "sleep 600"'
show 'sprio -o "%5i %8Y %8E %9M %X"'
show 'scancel 3 4'
await 6 RUNNING
await 7 RUNNING
show 'squeue -S i -o "%5i %6j %8T %N"'
