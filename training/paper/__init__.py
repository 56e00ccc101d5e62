"""The paper's two experiments (sections 4.2 and 4.3)."""
