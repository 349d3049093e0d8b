#!/bin/sh
# Submitting early and often buys no precedence.
. "$(dirname "$0")/scratch.sh"
start_cluster over-limit-last.conf
if [ "$me" != root ]; then sacctmgr -iQ add user "$me" account=root; fi

# One person runs this example. A user's jobs are counted in each QOS apart, so three QOS with
# the same limit stand in for the users x, y and z.
show 'sacctmgr -iQ add qos x,y,z MaxTRESPerUser=node=2'
sacctmgr -iQ modify user "$me" set qos+=x,y,z
show 'for who in z x x y; do sbatch -Q -J $who --qos=$who -N2 --wrap "sleep 600"; done'
await 2 RUNNING
show 'squeue -o "%5i %4j %8T %R"'
show 'scancel 2'
await 4 RUNNING
show 'squeue -o "%5i %4j %8T %R"'
