"""What a trial's state says to a reader. Nothing here changes it."""
