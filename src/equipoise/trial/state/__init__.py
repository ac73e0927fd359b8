"""All that is known about a trial, rebuilt from its events."""
