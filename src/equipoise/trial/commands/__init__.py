"""Commands: pure functions from a trial's state and a request to new events."""
