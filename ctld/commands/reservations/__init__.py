"""Reservations: making and changing them, and what happens as they begin and end."""
