"""The node manager: turns events into orders for agents, and agents' reports into commands."""

from ctld.actors.node_manager.actor import run
from ctld.actors.node_manager.roll import Arrival

__all__ = ["Arrival", "run"]
