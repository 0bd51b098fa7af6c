"""The cards of a report's sections."""
