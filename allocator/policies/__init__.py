"""When an epoch is due, and the weights for the next one."""
