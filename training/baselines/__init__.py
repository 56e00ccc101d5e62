"""The filters that a lab would otherwise use."""
