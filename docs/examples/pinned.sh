#!/bin/sh
# A job that waits for one busy node holds up nobody, and suspending makes room for it.
. "$(dirname "$0")/scratch.sh"
start_cluster pinned.conf

show 'sbatch -Q -J first  -w n1 --wrap "sleep 600"'
show 'sbatch -Q -J pinned -w n1 --wrap "sleep 600"'
show 'sbatch -Q -J any          --wrap "sleep 600"'
await 3 RUNNING
show 'squeue -S i -o "%5i %7j %10T %R"'
show 'scontrol suspend 1'
await 2 RUNNING
show 'squeue -S i -o "%5i %7j %10T %R"'
