"""Runs an unedited training script, and times its steps from inside."""
