"""Joining the stages to a database: the run, and what it reads, decides and reports."""
