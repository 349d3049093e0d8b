"""Priority, fair share, limits, placement, backfill and explanations. All of it is pure."""
