"""Storing a trial: its log and its key, and the head notes, checkpoints and snapshots in the home folder."""
