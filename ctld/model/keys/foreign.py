"""Slurm's keys and options that ctld ignores and that are spelled much like one that it reads.

Any other key that is nearly one of ctld's is taken for a typo.
"""

FOREIGN_CLUSTER_KEYS = """
    AccountingStorageHost AccountingStoragePass AccountingStoragePort AccountingStorageTRES
    AccountingStorageType AccountingStorageUser AccountingStorageLoc DefMemPerGPU
    PriorityParameters SchedulerPort SlurmctldTimeout SlurmctldParameters SlurmdParameters
    UnkillableStepProgram FAIR_TREE
"""
FOREIGN_PARTITION_KEYS = "DefMemPerGPU MaxCPUsPerSocket AllocNodes"
