"""Policies, which map an `Observation` to an `Action`. `mapping.MappingPolicy` is their shared pipeline."""
