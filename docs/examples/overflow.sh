#!/bin/sh
# Jobs overflow from a full QOS, and from a full reservation.
. "$(dirname "$0")/scratch.sh"
start_cluster overflow.conf
if [ "$me" != root ]; then sacctmgr -iQ add user "$me" account=root; fi

show 'sacctmgr -iQ add qos high Priority=10 GrpJobs=2'
show 'sacctmgr -iQ modify user $me set qos+=high'
show 'for i in 1 2 3 4 5; do sbatch -Q --qos=high,normal --wrap "sleep 600"; done'
await 4 RUNNING
show 'squeue -P -S i -o "%5i %7q %8T %5Q %R"'
show 'scancel 1'
await 5 RUNNING
show 'squeue -h -j 5 -o "%5i %7q %T"'

scancel --me
scontrol wait 2 3 4 5 >/dev/null || true
show 'scontrol create reservation Name=course Nodes=n4 Users=$me Start=now Duration=60 Flags=FLEX'
show 'for i in 6 7; do sbatch -Q --reservation=course --wrap "sleep 600"; done'
await 7 RUNNING
show 'squeue -h -S i -o "%5i %8T %N"'
