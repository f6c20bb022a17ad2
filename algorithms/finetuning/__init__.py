"""Fine-tuning: keep what a pretrained network already knows."""
