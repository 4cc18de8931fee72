"""What happens to experiments by itself: new epochs, verdicts, alarms, stopping and archiving."""
