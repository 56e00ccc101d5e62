"""Contrastive divergence for the rEFH, the TRBM and the RTRBM."""
