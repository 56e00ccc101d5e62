"""Several kinds on one split: the measurements, their uncertainty, and the report."""
