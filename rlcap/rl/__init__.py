"""Rollouts, rewards, advantage estimators and losses, as functions on tensors."""
