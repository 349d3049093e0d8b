"""The options that describe a job, for sbatch, salloc and srun.

An option whose key is a field named in `submission.py` reaches the controller with no more code.
"""

from __future__ import annotations

import os

from protocol.values import parse_list, parse_memory_mb

from . import job_values as kinds
from .options import CLUSTERS, Ignored, Option, Unsupported

_NO_SOCKETS = "ctld counts CPUs, not sockets or cores; use --mincpus or a feature"
_NO_FREQUENCY = "ctld does not set frequencies or power"

# fmt: off
JOB_OPTIONS = [
    Option("A account", "NAME", "charge this account", variables="_ACCOUNT"),
    Option("b begin", "TIME", "start no earlier than this", kinds.instant, key="begin_at"),
    Option("D chdir workdir", "DIR", "run in this directory", os.fsencode),
    CLUSTERS,
    Option("comment", "TEXT", "attach a comment"),
    Option("C constraint", "FEATURES", "need these features, such as 'ib&(a100|h100)'",
           variables="_CONSTRAINT"),
    Option("cpus-per-gpu", "N", "CPUs for each GPU", kinds.positive, variables="_CPUS_PER_GPU"),
    Option("c cpus-per-task", "N", "CPUs for each task", kinds.positive),
    Option("deadline", "TIME", "give up if the job cannot end by then", kinds.instant),
    Option("d dependency", "TYPE:JOB", "wait for other jobs: after, afterany, afterok, afternotok,"
           " aftercorr or singleton, joined by , (all) or ? (any)"),
    Option("x exclude", "NODES", "avoid these nodes", kinds.hosts),
    Option("exclusive", "[exclusive]", "take whole nodes", kinds.exclusive, variables="_EXCLUSIVE"),
    Option("G gpus", "{TYPE:}N", "GPUs for the whole job", kinds.gpus, key="gres_per_job",
           variables="_GPUS"),
    Option("gpus-per-node", "{TYPE:}N", "GPUs on each node", kinds.gpus,
           variables="_GPUS_PER_NODE"),
    Option("gpus-per-task", "{TYPE:}N", "GPUs for each task", kinds.gpus, key="gres_per_task",
           variables="_GPUS_PER_TASK"),
    Option("gres", "NAME[:TYPE][:N]", "generic resources on each node", kinds.amounts,
           variables="_GRES"),
    Option("H hold", "", "submit held; scontrol release lets it go"),
    Option("J job-name", "NAME", "name the job", key="name", variables="_JOB_NAME"),
    Option("L licenses", "NAME[:N]", "need these licences", kinds.amounts),
    Option("mail-type", "EVENTS", "send mail on BEGIN, END, FAIL, REQUEUE or ALL",
           kinds.mail_types, key="mail_types", adds=True),
    Option("mail-user", "ADDRESS", "send the mail here"),
    Option("mem", "SIZE", "memory on each node; 0 is all of it", parse_memory_mb,
           key="mem_per_node", variables="_MEM_PER_NODE"),
    Option("mem-per-cpu", "SIZE", "memory for each CPU", parse_memory_mb, variables="_MEM_PER_CPU"),
    Option("mem-per-gpu", "SIZE", "memory for each GPU", parse_memory_mb, variables="_MEM_PER_GPU"),
    Option("mincpus", "N", "at least this many CPUs on each node", kinds.positive,
           key="min_cpus_per_node"),
    Option("nice", "[N]", "lower the priority by N, or by 100", kinds.nice, const=100),
    Option("F nodefile", "FILE", "run on the nodes that this file lists", kinds.hosts_file,
           key="nodelist"),
    Option("w nodelist", "NODES", "run on these nodes", kinds.hosts),
    Option("N nodes", "MIN[-MAX]", "how many nodes", kinds.node_range),
    Option("n ntasks", "N", "how many tasks", kinds.positive, key="tasks"),
    Option("ntasks-per-gpu", "N", "tasks for each GPU", kinds.positive),
    Option("ntasks-per-node tasks-per-node", "N", "tasks on each node", kinds.positive,
           key="tasks_per_node"),
    Option("p partition", "NAMES", "run in whichever of these partitions starts it first",
           parse_list, key="partitions", variables="_PARTITION"),
    Option("prefer", "FEATURES", "use nodes with these features if they are free"),
    Option("priority", "N|TOP", "fix the priority (administrators)", kinds.priority),
    Option("q qos", "NAMES", "run under the best of these QOS that has room", parse_list,
           variables="_QOS"),
    Option("Q quiet", "", "print only errors"),
    Option("reservation", "NAMES", "run in one of these reservations", parse_list,
           key="reservations", variables="_RESERVATION"),
    Option("signal", "{B:}SIG[@SECONDS]", "signal the steps, or with B: the script, this long"
           " before the time limit", kinds.warning_signal, variables="_SIGNAL"),
    Option("t time", "DURATION", "time limit: minutes, H:MM:SS or D-HH:MM:SS", kinds.time_limit,
           key="limit_s", variables="_TIMELIMIT"),
    Option("time-min", "DURATION", "accept a limit as short as this to start sooner",
           kinds.time_limit, key="min_limit_s"),
    Option("wckey", "KEY", "label the job for accounting", variables="_WCKEY"),

    Ignored("acctg-freq", "INTERVALS"),
    Ignored("delay-boot", "MINUTES"),
    Ignored("m distribution", "METHOD"),
    Ignored("gpu-bind", "TYPE"),
    Ignored("gres-flags", "FLAGS"),
    Ignored("hint", "TYPE"),
    Ignored("mcs-label", "LABEL"),
    Ignored("mem-bind", "TYPE"),
    Ignored("network", "TYPE"),
    Ignored("ntasks-per-core", "N"),
    Ignored("ntasks-per-socket", "N"),
    Ignored("s oversubscribe share"),
    Ignored("profile", "TYPES"),
    Ignored("propagate", "[LIMITS]"),
    Ignored("spread-job"),
    Ignored("switches", "N"),
    Ignored("threads-per-core", "N"),
    Ignored("tres-bind", "TYPE"),
    Ignored("use-min-nodes"),
    Ignored("v verbose"),
    Ignored("wait-all-nodes", "0|1"),

    Unsupported("bb", "SPEC", "ctld has no burst buffers"),
    Unsupported("bbf", "FILE", "ctld has no burst buffers"),
    Unsupported("cluster-constraint", "FEATURES", "ctld has no federations"),
    Unsupported("container", "PATH", "start the container in the script", "_CONTAINER"),
    Unsupported("contiguous", "", "name the nodes with --nodelist"),
    Unsupported("S core-spec", "N", "ctld sets no cores aside", "_CORE_SPEC"),
    Unsupported("cores-per-socket", "N", _NO_SOCKETS),
    Unsupported("cpu-freq", "FREQUENCY", _NO_FREQUENCY),
    Unsupported("B extra-node-info", "S:C:T", _NO_SOCKETS),
    Unsupported("gid", "GROUP", "a job has its submitter's group; use sg"),
    Unsupported("gpu-freq", "FREQUENCY", _NO_FREQUENCY, "_GPU_FREQ"),
    Unsupported("gpus-per-socket", "N", "use --gpus-per-node"),
    Unsupported("k no-kill", "[off]", "a job ends when one of its nodes fails"),
    Unsupported("O overcommit", "", "each task gets its own CPUs", "_OVERCOMMIT"),
    Unsupported("power", "FLAGS", _NO_FREQUENCY),
    Unsupported("reboot", "", "ctld does not reboot nodes"),
    Unsupported("sockets-per-node", "N", _NO_SOCKETS),
    Unsupported("thread-spec", "N", "ctld sets no threads aside", "_THREAD_SPEC"),
    Unsupported("tmp", "SIZE", "give the nodes with a large disk a feature, and use --constraint"),
    Unsupported("tres-per-task", "TRES", "use --cpus-per-task or --gpus-per-task"),
    Unsupported("uid", "USER", "a job runs as its submitter; use sudo -u"),
]
# fmt: on
