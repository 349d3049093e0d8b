"""How the controller and the agents are asked to stop."""

import signal

import trio


async def cancel_when_told_to_stop(
    scope: trio.CancelScope, task_status: trio.TaskStatus[None]
) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        task_status.started()
        await anext(signals)
        scope.cancel()
