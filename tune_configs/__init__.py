"""The named configs, installed as `rlcap.tune_configs`."""
