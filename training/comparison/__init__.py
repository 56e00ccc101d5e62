"""Comparing kinds of model on the same recordings, for `refh-compare`.

1. `inputs` reads and checks the recordings.
2. `fitting` fits every kind on the same split.
3. `results` measures them, with `intervals` for the uncertainty, `robustness` for fewer labels and
   lost channels, and `timing` for speed.
4. `report` writes the files, with the pictures of `figures` and `hidden_units`.
"""
