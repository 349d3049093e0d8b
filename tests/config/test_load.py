import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctld.config.advice import advice
from ctld.config.load import MAX_ERRORS, ConfigError, load, parse
from ctld.model.config import Config, NodeGroup
from ctld.model.jobs import NO_LIMIT
from ctld.model.keys.cluster import CLUSTER_KEYS, describe
from protocol import codec
from tests.harness import REPOSITORY

SITE = """\
ClusterName=wren
KillWait=15
PriorityWeightTRES=CPU=500,GRES/gpu=-20
NodeName=DEFAULT Sockets=2 CoresPerSocket=4 RealMemory=8000
NodeName=c[01-03] Features=ib,avx
NodeName=g1 Gres=gpu:a100:4 Features=ib
PartitionName=batch Nodes=c[01-03],g1 Default=YES MaxTime=1-0
DownNodes=c02 State=DRAIN Reason="a new fan"
"""


def errors(text):
    with pytest.raises(ConfigError) as caught:
        parse(text)
    return [str(note) for note in caught.value.errors]


def test_a_site_becomes_its_configuration():
    config, ignored = parse(SITE)
    assert (config.cluster_name, config.kill_wait_s, ignored) == ("wren", 15, [])
    assert config.priority.weight_tres == (("cpu", 500), ("gres/gpu", -20))
    assert config.nodes[1] == NodeGroup("g1", 8, 8000, (("gpu:a100", 4),), ("ib",), 1, 2, 4)
    [batch] = config.partitions
    assert (batch.nodes, batch.default, batch.max_time_s) == ("c[01-03],g1", True, 86400)
    assert config.out_of_service == (("c02", "DRAIN", "a new fan"),)
    assert codec.decode(codec.encode(config)) == config


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r").rstrip(),
        lambda text: text.replace("\n", '  # a note, with = and "\n\n\t'),
        lambda text: text.replace("Name=", "name = ").replace("YES", "yes"),
        lambda text: text.replace(" Features", " \\ \n\tFEATURE"),
        lambda text: text.replace("TRES=", "TRES= ").replace("ib,avx", '"ib, avx"'),
        lambda text: text.replace("wren\n", "wren ").replace("RealMemory=", "RealMemory=\u00a0"),
        lambda text: text.replace("Sockets=2", "Boards=1 SocketsPerBoard=2 Procs=8"),
        lambda text: "\n".join([*text.splitlines()[6:], *text.splitlines()[:6]]),
    ],
)
def test_spelling_changes_nothing(tmp_path, respell):
    (path := tmp_path / "slurm.conf").write_bytes(respell(SITE).encode())
    assert load(path) == parse(SITE)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("", {"cpus": 1, "sockets": 1, "memory_mb": 1}),
        ("CPUs=16", {"cpus": 16, "sockets": 16}),
        ("CPUs=16 CoresPerSocket=4 ThreadsPerCore=2", {"sockets": 2}),
        ("Sockets=2 CoresPerSocket=6 ThreadsPerCore=2", {"cpus": 24}),
        ("Procs=12 Sockets=2 CoresPerSocket=6 ThreadsPerCore=2", {"cpus": 12}),
        ("Boards=2 SocketsPerBoard=2 CoresPerSocket=3", {"cpus": 12, "sockets": 4}),
        ("RealMemory=2k", {"memory_mb": 2048}),
        ("RealMemory=64G MemSpecLimit=1024", {"memory_mb": 63 * 1024}),
        (
            "Gres=gpu,Scratch:2G,nic:no_consume:3",
            {"gres": (("gpu", 1), ("nic", 3), ("scratch", 2**31))},
        ),
        ("Gres=gpu:2080ti,gpu:1g.5gb:7(S:0-1)", {"gres": (("gpu:1g.5gb", 7), ("gpu:2080ti", 1))}),
        ("Features=CPU_GEN:SKX,os=9.2 Gres=(null)", {"features": ("CPU_GEN:SKX", "os=9.2")}),
        ("Features= Weight=5", {"features": (), "weight": 5}),
    ],
)
def test_node_keys(keys, expected):
    [group] = parse(f"NodeName=a {keys}").config.nodes
    assert {name: getattr(group, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("Nodes=fast,n1", {"nodes": "n1,f[1-2]"}),
        ('Nodes=""', {"nodes": ""}),
        ("Nodes=ALL MaxTime=INFINITE", {"nodes": "n[1-2],f[1-2]", "max_time_s": NO_LIMIT}),
        ("DefaultTime=20:00 Shared=EXCLUSIVE", {"default_time_s": 1200, "exclusive": True}),
        ("MaxTime=30", {"max_time_s": 1800, "default_time_s": None}),
        ("Priority=20", {"job_factor": 20, "tier": 20, "default_time_s": 3600}),
        ("DefMemPerNode=4G", {"def_mem_per_node": 4096, "def_mem_per_cpu": 0}),
        ("AllowAccounts=ALL DenyQos=Low", {"allow_accounts": (), "deny_qos": ("low",)}),
        ("PreemptMode=SUSPEND", {"preempt_mode": "OFF"}),
        (
            'TRESBillingWeights="CPU=1.0,Mem=.25G"',
            {"billing_weights": (("cpu", 1), ("mem", 2**-12))},
        ),
    ],
)
def test_partition_keys(keys, expected):
    [partition] = parse(f"""
        NodeName=n[1-2]
        NodeName=f[1-2] Features=ssd
        NodeSet=fast Feature=ssd
        PartitionName=DEFAULT DefaultTime=60 DefMemPerCPU=100
        PartitionName=p {keys}
    """).config.partitions
    assert {name: getattr(partition, name) for name in expected} == expected


def test_each_ignored_key_is_listed_once_at_its_first_line():
    config, ignored = parse("""\
        AuthType=auth/munge
        SchedulerParameters=defer,bf_reserve_depth=7,bf_window=60
        NodeName=a Port=1
        NodeName=b PORT=2
        SlurmctldTimeout=120 PriorityFlags=FAIR_TREE SchedulerType=sched/wiki2
    """)
    assert config.reserve_depth == 7
    assert [(note.line, note.text) for note in ignored] == [
        (1, "AuthType"),
        (2, "SchedulerParameters=defer"),
        (2, "SchedulerParameters=bf_window"),
        (3, "Port"),
        (5, "SlurmctldTimeout"),
        (5, "PriorityFlags=FAIR_TREE"),
        (5, "SchedulerType=sched/wiki2"),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("KillWait=soon", "KillWait: 'soon' is not a whole number"),
        ("PriorityWeightAeg=5", "did you mean PriorityWeightAge?"),
        ("PriorityFlags=OVER_LIMIT_LSAT", "did you mean OVER_LIMIT_LAST?"),
        ("PriorityWeightTRES=cpus=5", "not a TRES"),
        ("PriorityWeightFeatures=ib", "NAME:WEIGHT"),
        ("Prolog=prolog.sh", "not an absolute path"),
        ("Our cluster", "expected Key=Value at 'Our cluster'"),
        ('NodeName=b Reason="fan', "a quote is not closed"),
        ("NodeName=a", "node a is defined twice"),
        ("NodeName=b[3-1]", "runs backwards"),
        ("NodeName=b[1-999999999]", "at most 200000"),
        ("NodeName=b Features=a|b", "could not be named in a constraint"),
        ("NodeName=b CPUs=0", "at least 1"),
        ("NodeName=b RealMemroy=5", "did you mean RealMemory?"),
        ("NodeName=b Gres=gpu:a:b:c:1", "NAME:TYPE:COUNT"),
        ("KillWait=4 NodeName=b", "NodeName must begin a line"),
        ("CPUs=4 RealMemory=100", "CPUs belongs on a NodeName line"),
        ("PartitionName=p Nodes=a,zed", "there is no node named zed"),
        ("PartitionName=p MaxTime=1h", "not a duration"),
        ("PartitionName=p MinNodes=3 MaxNodes=2", "MinNodes above MaxNodes"),
        ("PartitionName=p,q", "is not a name"),
        ("Include missing.conf", "missing.conf: No such file"),
    ],
)
def test_an_error_names_its_file_line_and_cause(line, cause):
    error = errors(f"NodeName=a \\\n  CPUs=2\n{line}")[0]
    assert error.startswith("slurm.conf:3: ")
    assert cause in error


@pytest.mark.parametrize(
    ("lines", "remark"),
    [
        ("DefMemPerCPU=9000", "c[01-03] has RealMemory=8000"),
        ("NodeName=odd CPUs=5", "odd has CPUs=5"),
        ("PriorityWeightFeatures=ib:1,ibb:2", "weighs ibb"),
        ("PreemptType=preempt/qos", "no job is preempted"),
        ("PartitionName=p Default=YES", "Default=YES of batch"),
        ("PartitionName=p DefaultTime=60 MaxTime=10", "DefaultTime of p"),
    ],
)
def test_a_likely_mistake_is_remarked_on(lines, remark):
    assert not list(advice(parse(SITE).config))
    config, ignored = parse(SITE + lines)
    assert remark in [*advice(config), *map(str, ignored)][0]


def test_errors_are_reported_together_up_to_a_bound():
    assert len(errors("KillWait=x\nMinJobAge=y")) == 2
    assert len(errors("nonsense\n" * 1000)) == MAX_ERRORS


def test_includes_are_found_beside_the_file_that_names_them(tmp_path):
    (tmp_path / "wren.d").mkdir()
    (tmp_path / "slurm.conf").write_text("ClusterName=wren\ninclude %c.d/*.conf\n")
    (tmp_path / "wren.d/a.conf").write_text("NodeName=a\nInclude more\n")
    (tmp_path / "wren.d/more").write_text("NodeName=b\n")
    assert load(tmp_path / "slurm.conf").config.partitions[0].nodes == "a,b"
    (tmp_path / "wren.d/more").write_text("\nInclude more\nInclude more\n")
    with pytest.raises(ConfigError, match=r"more:2: .*include itself"):
        load(tmp_path / "slurm.conf")


@pytest.mark.parametrize(("data", "cause"), [(SITE.encode("utf-16"), "UTF-8"), (b"", "empty")])
def test_a_file_with_no_text_is_refused(tmp_path, data, cause):
    (path := tmp_path / "slurm.conf").write_bytes(data)
    with pytest.raises(ConfigError, match=cause):
        load(path)


def test_a_file_with_no_nodes_takes_the_fallback():
    assert parse("KillWait=1").config == Config(kill_wait_s=1)
    config = parse("PartitionName=p Nodes=ALL", fallback=lambda: NodeGroup("pool", 100)).config
    assert (config.nodes[0].cpus, config.partitions[0].nodes) == (100, "pool")
    assert load(None).config.partitions[0].default


def test_every_setting_has_a_key():
    config = Config()
    fields = {*attrs.asdict(config), *(f"priority.{n}" for n in attrs.asdict(config.priority))}
    by_other_lines = {"nodes", "partitions", "out_of_service", "priority"}
    assert {key.field for key in CLUSTER_KEYS.keys} == fields - by_other_lines
    assert describe(config)["KillWait"] == "30 sec"


PIECES = st.sampled_from([*SITE.replace("=", " = ").split(), *' \n\n=,:"\\#[]-', "9" * 30, "", "G"])


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(0, len(SITE)), st.lists(PIECES, max_size=4))
def test_a_mangled_file_loads_or_names_a_line(at, pieces):
    try:
        config = parse(SITE[:at] + "".join(pieces) + SITE[at:]).config
    except ConfigError as error:
        assert all(note.line > 0 for note in error.errors)
    else:
        assert codec.decode(codec.encode(config)) == config


def test_the_manuals_example_loads():
    text = (REPOSITORY / "docs" / "configuration.md").read_text()
    assert parse(text.split("```ini\n")[1].partition("```")[0]).ignored == []


def test_the_later_way_to_give_default_memory_displaces_the_earlier():
    config = parse("DefMemPerCPU=10\nDefMemPerNode=20").config
    assert (config.def_mem_per_cpu, config.def_mem_per_node) == (0, 20)
