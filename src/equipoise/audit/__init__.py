"""Verifying a trial from its events alone. It needs no database and no secret key."""
