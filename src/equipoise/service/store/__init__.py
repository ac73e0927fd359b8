"""Keeping a trial safely: its log, its key, and the notes and checkpoints outside the database."""
