"""Which finished attempts answer a question, whether they are stored or still in memory."""

from collections.abc import Callable

from ctld.model.history import Selection
from ctld.model.jobs import Job


def matcher(selection: Selection) -> Callable[[Job], bool]:
    ids, uids, names = set(selection.job_ids), set(selection.uids), set(selection.names)
    return lambda job: (
        (not ids or job.id in ids or (job.array_id > 0 and job.array_id in ids))
        and (not uids or job.spec.origin.uid in uids)
        and (not names or job.spec.name in names)
        and job.ended_at >= selection.ended_after
        and job.submitted_at <= selection.submitted_before
    )


def stands_for_task(record: Job, task: int) -> bool:
    return any(task in range(*span) for span in record.waiting_tasks)
