"""Recurrent models that share the `Predictor` interface."""
