"""Drivers for cameras, arms and grippers, their simulated counterparts, and the guarded controller."""
