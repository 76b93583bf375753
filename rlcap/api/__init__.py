"""The functions that the commands call, which `rlcap` also exports."""
