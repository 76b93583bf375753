"""The HTML report and the live dashboard."""
