"""Replay, simulation, what-if, chaos and reports."""
