"""A random cluster and policy, as an administrator would write them.

Each seed takes only some of the features, since a run with all of them at once would mostly test
how they block each other.
"""

from collections.abc import Iterator

from ctld.config.load import parse
from ctld.model.config import Config
from ctld.sim.chaos.stage import Dice
from ctld.sim.chaos.users import USERS

FEATURES = ("ib", "ssd")
ACCOUNTS = {"ann": "physics", "bob": "optics", "cy": "biology"}  # Optics is part of physics.
QOS = ("normal", "high", "low")

_RUNNING_LIMITS = ("GrpJobs=2", "GrpJobs=1", "GrpTRES=cpu=4", "GrpTRES=node=2")
_JOB_LIMITS = ("MaxWall=1", "MaxTRES=cpu=4", "GrpTRESMins=cpu=1", "GrpTRESRunMins=cpu=2")
QOS_LIMITS = (
    *_RUNNING_LIMITS,
    *_JOB_LIMITS,
    *("MaxJobsPerUser=1", "MaxJobsPerUser=2", "MaxTRESPerUser=node=2", "MaxTRESPerUser=cpu=3") * 2,
    "MaxTRESPerUser=gres/gpu=1",
    "MaxJobsPerAccount=2",
    "MaxSubmitJobsPerUser=3",
    "MaxJobsAccruePerUser=1",
    "GrpJobsAccrue=2",
)
ASSOCIATION_LIMITS = (*_RUNNING_LIMITS, *_JOB_LIMITS, "MaxJobs=2", "MaxSubmitJobs=4")

# With the share of seeds in which each appears. Of the choices, one is taken.
_SETTINGS: tuple[tuple[float, tuple[str, ...]], ...] = (
    (1, ("KillWait=1\nUnkillableStepTimeout=2\nLicenses=solver:3",)),
    (0.7, ("SlurmdTimeout=6", "SlurmdTimeout=12")),
    (0.6, ("ReturnToService=1", "ReturnToService=2")),
    (0.1, ("SchedulerType=sched/builtin",)),
    (0.3, ("SchedulerParameters=bf_reserve_depth=1", "SchedulerParameters=bf_reserve_depth=2")),
    (0.05, ("SelectType=select/linear",)),
    (0.15, ("DefMemPerCPU=500", "DefMemPerNode=1000")),
    (0.45, ("PreemptType=preempt/qos", "PreemptType=preempt/partition_prio")),
    (1, ("PreemptMode=REQUEUE", "PreemptMode=CANCEL")),
    (0.1, ("PreemptExemptTime=0:02",)),
    (1, ("PriorityType=priority/basic", *["PriorityType=priority/multifactor"] * 3)),
    (0.4, (*["PriorityFlags=OVER_LIMIT_LAST"] * 4, "PriorityFlags=ACCRUE_ALWAYS")),
    (0.4, ("PriorityWeightAge=100\nPriorityMaxAge=0:20\nPriorityCalcPeriod=0:05",)),
    (0.6, ("PriorityWeightQOS=10000",)),
    (0.5, ("PriorityWeightPartition=1000",)),
    (0.15, ("PriorityWeightFairShare=300\nPriorityDecayHalfLife=1",)),
    (
        0.2,
        (
            "PriorityWeightJobSize=200",
            "PriorityWeightAssoc=50",
            "PriorityWeightTRES=CPU=100,GRES/gpu=100",
            "PriorityWeightFeatures=ib:100",
            "PriorityWeightMemPerCPU=100",
            "PriorityWeightScarcity=100",
            "PriorityWeightSmallJob=100",
            "PriorityMaxOvertaken=0:10",
        ),
    ),
    (0.05, ("PriorityUsageResetPeriod=NOW",)),
    (0.1, ("AccountingStorageEnforce=safe",)),
    (0.15, ("EnforcePartLimits=ANY", "EnforcePartLimits=ALL")),
    (0.3, ("DependencyParameters=kill_invalid_depend",)),
    (0.1, ("JobRequeue=0",)),
    (0.2, ("Prolog=/etc/prolog", "Epilog=/etc/epilog", "Prolog=/etc/prolog\nEpilog=/etc/epilog")),
    (0.05, ("HealthCheckProgram=/etc/health\nHealthCheckInterval=7",)),
)


class Site:
    def __init__(self, rng: Dice) -> None:
        self._rng = rng
        self.nodes = tuple(f"n{number}" for number in range(1, rng.choice((2, 2, 3, 3, 5)) + 1))
        host_count = rng.choice((1, 2, 2, 3))
        self.hosts = tuple(filter(None, (self.nodes[at::host_count] for at in range(host_count))))
        self.partitions = ("main", "owned")[: rng.randint(1, 2)]
        self.has_accounts = rng.chance(0.7)
        self._node_lines = [self._node_line(name) for name in self.nodes]
        self._partition_lines = [self._partition_line(name) for name in self.partitions]
        # Never revised, since that could leave a job with no node that would serve it.
        self._memory_rule = self._some(0.1, "MaxMemPerCPU=1000", "SelectTypeParameters=CR_CPU")
        self._settings = [self._setting(place) for place in range(len(_SETTINGS))]
        # A node that only some versions of the file have. No job asks for it by name.
        self.spare = "n9"
        self._has_spare = False

    @property
    def text(self) -> str:
        spare = [f"NodeName={self.spare} CPUs=2 RealMemory=2000"] * self._has_spare
        settings = (self._memory_rule, *self._settings)
        return "\n".join((*settings, *self._node_lines, *spare, *self._partition_lines))

    def config(self) -> Config:
        return parse(self.text).config

    def revise(self) -> Config:
        """The administrator edits the file."""
        for place in self._rng.sample(range(len(_SETTINGS)), 8):
            self._settings[place] = self._setting(place)
        self._has_spare ^= self._rng.chance(0.4)
        return self.config()

    def _some(self, share: float, *choices: str) -> str:
        return self._rng.choice(choices) if self._rng.chance(share) else ""

    def _setting(self, place: int) -> str:
        share, choices = _SETTINGS[place]
        setting = self._some(share, *choices)
        return "" if "StorageEnforce" in setting and not self.has_accounts else setting

    def _node_line(self, name: str) -> str:
        words = (
            f"NodeName={name} CPUs={self._rng.choice((2, 2, 4))}",
            self._some(1, "RealMemory=2000", "RealMemory=4000"),
            self._some(0.5, "Features=ib", "Features=ssd", "Features=ib,ssd"),
            self._some(0.4, "Gres=gpu:1", "Gres=gpu:a100:2", "Gres=gpu:a100:1,gpu:t4:1"),
            self._some(0.2, "Weight=5"),
        )
        return " ".join(words)

    def _partition_line(self, name: str) -> str:
        some_nodes = ",".join(self._rng.sample(self.nodes, self._rng.randint(1, len(self.nodes))))
        words = (
            f"PartitionName={name}",
            "Nodes=ALL Default=YES"
            if name == "main"
            else f"Nodes={some_nodes} PriorityJobFactor=10",
            self._some(0.6 * (name != "main"), "PriorityTier=2"),
            self._some(0.3, "MaxTime=1", "DefaultTime=1"),
            self._some(0.2, "GraceTime=1"),
            self._some(0.2 * self.has_accounts, "QOS=capped"),
            self._some(0.1, "MaxNodes=1", "MaxCPUsPerNode=3", "OverSubscribe=EXCLUSIVE"),
            self._some(0.1, "TRESBillingWeights=CPU=1,Mem=0.5G,GRES/gpu=4"),
        )
        return " ".join(words)

    def accounting(self) -> Iterator[str]:
        """The sacctmgr commands that set the site up."""
        if not self.has_accounts:
            return
        flags = self._some(0.2, "Flags=DenyOnLimit", "Flags=OverPartQOS")
        yield f"add qos low {self._some(0.4, *QOS_LIMITS)} {self._some(0.4, 'GraceTime=1')}"
        yield f"add qos high Priority=100 Preempt=low,normal {self._some(0.9, *QOS_LIMITS)} {flags}"
        yield f"modify qos normal set Priority=50 {self._some(0.6, *QOS_LIMITS)}"
        if "QOS=capped" in self.text:
            yield f"add qos capped {self._some(1, *QOS_LIMITS)}"
        own = f"QOS={','.join(QOS)} {self._some(0.3, *ASSOCIATION_LIMITS)}"
        yield f"add account physics,biology {own}"
        own = f"Fairshare=3 {self._some(0.2, *ASSOCIATION_LIMITS)}"
        yield f"add account optics Parent=physics {own}"
        for user in (each.user for each in USERS):
            yield f"add user {user} Account={ACCOUNTS[user]} {self._some(0.2, *ASSOCIATION_LIMITS)}"
