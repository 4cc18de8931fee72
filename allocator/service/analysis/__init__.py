"""Statuses, charts and reports, worked out beside the workers."""
