# Helpers for commands.txt. Each side runs this, then every line, in one shell.

# await EXPECTED COMMAND...: until the command prints just that.
await() {
  local expected=$1; shift
  for _ in $(seq 600); do [[ $("$@" 2>&1) == "$expected" ]] && return; sleep 0.1; done
  echo "never saw '$expected' from: $*"
  return 1
}

state() { await "$2" squeue -h -t all -j "$1" -o %T; }
reason() { await "$2" squeue -h -j "$1" -o %r; }

# show JOB KEY...: those fields of the job.
show() {
  local job=$1; shift
  scontrol -o show job "$job" | tr ' ' '\n' | grep -E "^($(IFS='|'; echo "$*"))="
}

# asked KEYS ARGUMENT...: those fields of a held job that was submitted with the arguments.
asked() {
  local keys=$1 job; shift
  job=$(sbatch --parsable --hold "$@") || return
  show "$job" "$keys"
  scancel "$job"
}

# directive KEYS LINES: the same for a script that has these lines.
directive() {
  printf '#!/bin/sh\n%b\ntrue\n' "$2" > directive.sh
  asked "$1" directive.sh
}

# ran ARGUMENT...: run a job to its end and print its output.
ran() {
  local job
  job=$(sbatch --parsable -o ran.out "$@") || return
  await "" squeue -h -j "$job" -o %i
  cat ran.out
}

# The fields of `scontrol show job` that have no equal on the other side.
common() { sed -E 's/ LastSchedEval=\S+//; s/(Scheduler|Priority|AllocNode:Sid)=\S+/\1=X/g'; }

printf '#!/bin/sh\nsleep 600\n' > sleep.sh
printf '#!/bin/sh\necho "$# $1|$2"\n' > arguments.sh
printf 'echo no interpreter\n' > plain.sh
printf '#!/bin/sh\r\necho dos\r\n' > dos.sh
printf '#!/bin/bash\ntrap "echo got USR1; exit 0" USR1\ntouch ready\nsleep 600 & wait\n' > trap.sh
printf 'n1\nn2\n' > hosts.txt
: > empty.sh
