"""The parts of verdict_trials.py."""
