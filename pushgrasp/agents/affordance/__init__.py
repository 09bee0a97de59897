"""The default agent: RGSA-Net scores the candidates, and DQAC selects the primitive."""
