"""Exports. Each has a process of its own, so a slow reader holds up nothing, and a pipe bounds its memory."""
