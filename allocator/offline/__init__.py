"""Work that needs no server: files, planning, simulation and reports."""
