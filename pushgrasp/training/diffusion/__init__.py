"""Collection of demonstrations, and training of the diffusion agents on them."""
