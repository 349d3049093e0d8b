# Sourced by the examples. It gives each a cluster of its own, which is gone when the example ends.
set -eu

examples=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
me=$(id -un)
export CTLD_SOCKET="$scratch/state/ctld.sock"
cd "$scratch"

clean_up() {
    cd /
    if [ -d "$scratch/state" ]; then ctld stop --kill-jobs >/dev/null; fi
    rm -rf "$scratch"
}
trap clean_up EXIT
trap 'exit 130' INT TERM

# Prints a command line, then runs it.
show() {
    printf '$ %s\n' "$1"
    eval "$1"
}

# Jobs start a few milliseconds after sbatch returns, so wait for that before looking.
await() {
    tries=0
    until [ "$(squeue -h -t all -j "$1" -o %T)" = "$2" ]; do
        tries=$((tries + 1))
        if [ $tries = 1000 ]; then echo "job $1 never became $2" >&2; exit 1; fi
        sleep 0.02
    done
}

# Its nodes are emulated: a job runs nothing, and holds them until it is cancelled.
start_cluster() {
    ctld start --emulate-nodes --config "$examples/$1" >/dev/null
}
