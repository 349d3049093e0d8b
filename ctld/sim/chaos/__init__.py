"""Seeded fault runs of the real actors, sessions and agents under a virtual clock.

A seed draws a `site`, a `workload` and `faults`. They act on `controllers` and `hosts`, joined by a
`network`, while `audit` checks each commit. Then `healing` sees every job to its end.
"""
