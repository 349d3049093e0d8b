"""Advice is true: on random busy clusters, a job that takes it starts."""

import random
import re

from ctld.queries.registry import View
from ctld.queries.why_advice import changes_that_help
from tests.policy.site import USERS
from tests.policy.test_properties import add_random_job, random_site

PROMISE = re.compile(r"would start now: `scontrol update JobId=\d+ (\w+)=(.*)`")


def promises(site, job):
    caller = USERS[job.spec.terms.user]
    view = View(site.state, site.now, caller, site.history, site.standings(), site.forecast(job.id))
    diagnoses = view.forecast.diagnoses[job.id]
    return PROMISE.findall(
        "\n".join(line for each in diagnoses for line in changes_that_help(view, job, each))
    )


def take_advice(seed):
    """Gives each change that was made, and whether the job then started."""
    rng = random.Random(seed)
    site = random_site(rng)
    for _ in range(20):
        job_id = add_random_job(site, rng, arrays=False)
        site.wait(rng.randint(1, 30))
        job = site.state.jobs.get(job_id)
        if job and not job.run and (found := promises(site, job)):
            key, value = rng.choice(found)
            assert site.update(job_id, USERS[job.spec.terms.user], **{key: value}) == ""
            site.schedule()
            yield key, job_id in site.cluster.runs


def test_a_job_that_is_promised_a_start_gets_it():
    taken = [(seed, *each) for seed in range(30) for each in take_advice(seed)]
    assert [(seed, key) for seed, key, started in taken if not started] == []
    assert len({key for _, key, _ in taken}) >= 6
