#!/bin/sh
# A job has a priority of its own in each partition.
. "$(dirname "$0")/scratch.sh"
start_cluster own-nodes.conf

show 'for node in n1 n2 n3 n4; do sbatch -Q -w $node --wrap "sleep 600"; done'
await 4 RUNNING
show 'sbatch -Q -J other --wrap "sleep 600"'
show 'sbatch -Q -J owner -p main,owned --array=1-2 --wrap "sleep 600"'
show 'sprio -o "%5i %9r %8Y %P"'
show 'scancel 3'
await 6_1 RUNNING
show 'scancel 1'
await 5 RUNNING
show 'squeue -n other,owner -S i -o "%6i %6j %11P %8T %N"'
