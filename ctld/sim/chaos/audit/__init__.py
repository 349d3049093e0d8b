"""The invariants, worked out afresh from the log's events by plain and slow means.

Nothing here calls the policy, the commands or `apply`, or a bug in them would hide itself.
"""
