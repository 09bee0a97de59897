"""The sampling stage: from an observation to geometrically feasible candidate actions."""
