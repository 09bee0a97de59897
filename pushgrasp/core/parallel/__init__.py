"""Execution of jobs on local processes or a Ray cluster."""
