"""Folders, locks, the stored formats and their migrations."""
