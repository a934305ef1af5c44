"""The pure training step: batch sources, the forward pass, loss terms and optimizers."""
