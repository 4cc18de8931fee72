"""Running the journal: turning it on, draining it, keeping it within its limits, and watching it."""
