"""Fitting the parts that every kind of model has around its dynamics.

`assembly.add_readouts` is the entry point. It fits these five:

- The decoder maps features to behaviour (`decoder`, with `inputs`, `ridge`, `drift`, `perceptron`).
  `choosing` says which decoder each kind gets, and `mixing` makes one of a blend's two.
- The uncertainty gives the size of the decoder's errors (`uncertainty`).
- The predictor maps features to the next frame (`predictor`, with `transitions`).
- The filler infers missing values (`filler`).
- The monitor judges a stream's health (`monitor`).

If many counts are missing, `inference` fills them in first. `tracker.with_tracking` then puts a
tracker and guards in front of the model.

Shapes use T for frames, N for channels, F for inputs and R for targets. A target is one column
of the regression: an output is encoded as one or more of them.
"""
