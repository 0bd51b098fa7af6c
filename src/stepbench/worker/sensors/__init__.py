"""What the machine and its GPUs say of themselves."""
