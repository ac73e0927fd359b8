"""What a caller can do to a trial, with that caller's roles checked."""
