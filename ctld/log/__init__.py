"""The event log: SQLite and PostgreSQL behind one small interface."""
