"""What happens to experiments with nobody asking."""
