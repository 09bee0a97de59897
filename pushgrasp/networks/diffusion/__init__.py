"""The denoisers, schedule and sampler that both diffusion agents share."""
