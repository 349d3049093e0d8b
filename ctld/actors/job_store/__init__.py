"""The job store: the one writer. It checks each command, logs its events, replies and publishes."""

from ctld.actors.job_store.actor import run

__all__ = ["run"]
