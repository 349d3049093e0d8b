"""The small long-lived process that is the parent of every job on a host.

It outlives the agent and the controller, and decides nothing. Each fork copies its page tables,
so it imports neither trio nor attrs; and it has one thread, so its children may run Python.
"""
