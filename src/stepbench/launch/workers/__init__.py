"""Fresh worker processes, and the cores and GPUs that they get."""
