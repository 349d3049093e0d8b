#!/bin/sh
# Starts a cluster on this machine, runs a few real jobs, and stops it again.
. "$(dirname "$0")/scratch.sh"
cp "$examples"/*.sbatch .

say() { printf '\n# %s\n' "$1"; }

say 'With no configuration, this machine is the one node.'
show 'ctld start'
show 'sinfo'

say 'An ordinary Slurm job script.'
show 'sbatch --wait hello.sbatch'
show 'cat hello.out'

say 'An array, held for the moment, and a job that needs its results.'
show 'sbatch --hold darts.sbatch'
show 'sbatch --dependency=afterok:2 pi.sbatch'
show 'squeue'
show 'scontrol why 3'
show 'scontrol release 2'
show 'scontrol wait 3'
show 'cat pi.out'
show 'sacct -X -o JobID,JobName,State,ExitCode'

say 'Every step is in the log, and replaying it gives the state that the controller has.'
show 'scontrol history 3'
show 'ctld replay --verify'
show 'ctld stop'

cat <<END

To keep a cluster running:

    export PATH="$(dirname "$(command -v ctld)"):\$PATH"
    ctld start
    sbatch "$examples/hello.sbatch"

"ctld start --config slurm.conf" takes your own configuration, and "ctld stop" stops it.
END
