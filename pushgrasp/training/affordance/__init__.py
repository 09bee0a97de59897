"""Training of the affordance agents. Start at `trainer.AffordanceTrainer.advance`: collect, label, update."""
