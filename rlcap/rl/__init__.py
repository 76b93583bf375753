"""Rewards, rollouts, estimators and losses, as functions on tensors. Imports no Ray."""
