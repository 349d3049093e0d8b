"""scancel and scontrol's changes, as they are typed."""

NODES = "emulated"


def queue(cluster, form="%i"):
    return cluster.lines(f"squeue -h -S i -o {form}")


def test_scancel_by_id_task_and_filter(shared_cluster):
    array, first, second = (shared_cluster.submit(f"-H {a}") for a in ("-a1-9", "-Ja", "-Jb"))
    shared_cluster.run(f"scancel {array}_[2-3,5],{first} 99999")
    assert queue(shared_cluster) == [f"{array}_[1,4,6-9]", str(second)]
    assert (
        shared_cluster.attempt("scancel -v -n b").stderr == f"scancel: Terminating job {second}\n"
    )
    assert "Invalid job id specified" in shared_cluster.refused("scancel 99999 -s USR1")


def test_scancel_asks_before_each_job(shared_cluster):
    kept, _ = shared_cluster.submit("-H"), shared_cluster.submit("-H")
    shared_cluster.run("scancel -i --me", input="n\ny\n")
    assert queue(shared_cluster) == [str(kept)]


def test_more_jobs_than_fit_a_page_or_a_slice(shared_cluster):
    ids = shared_cluster.lines("sbatch --parsable -H --many -", input="--wrap true\n" * 2100)
    assert queue(shared_cluster) == ids
    shared_cluster.run("scancel --state=pd")
    assert queue(shared_cluster) == []


def test_the_spellings_of_update_hold_and_release(shared_cluster):
    job = shared_cluster.submit("-b now+1day -J old")
    lines = [
        f"update JobId={job} TimeLimit=20",
        f"update job {job} Comment='a b'",
        f"upd StartTime=2099-01-01 job={job}",
        "hold name=old",
    ]
    shared_cluster.run("scontrol", input="\n".join(lines))
    assert queue(shared_cluster, "%l,%k,%S,%Q") == ["20:00,a b,2099-01-01T00:00:00,0"]
    errors = shared_cluster.refused(f"scontrol release 99999,{job}")
    assert errors == "Invalid job id specified for job 99999\n"
    assert queue(shared_cluster, "%r") == ["BeginTime"]


def test_the_job_is_named_before_the_cause(shared_cluster):
    errors = shared_cluster.refused("scontrol hold '1_[x]'")
    assert errors.startswith("Invalid job id specified for job 1_[x]: ")


def test_one_waiting_task_that_is_cancelled_keeps_its_plain_name(shared_cluster):
    array = shared_cluster.submit("-H -a 1-6%2")
    shared_cluster.run(f"scancel {array}_6")
    assert shared_cluster.lines(f"sacct -nXP -o jobid -j {array}_6") == [f"{array}_6"]
