"""Folding linear changes into a decoder's weights, so that serving needs nothing new.

A `Decoder` has D terms, each a running average with its own decay. In each term come first the
traces of its R targets, and then those of its U rectified units. The traces of any perceptron
follow the last term, and are left as they are.
"""

from dataclasses import replace

import numpy as np

from refh.arrays import Floats
from refh.core import Core
from refh.readouts import Decoder


def with_count_inputs(core: Core) -> Core:
    """Return the model with a decoder that takes the counts, if only with weights of zero."""
    decoder = core.decoder
    if len(decoder.ceiling) > 0:
        return core
    widened = replace(
        decoder.with_input_rows(lambda W: np.pad(W, [(0, len(core.own_mean)), (0, 0)])),
        centre=np.append(decoder.centre, core.own_mean),
        ceiling=core.own_ceiling,
    )
    return replace(core, decoder=widened)


def with_mixed_targets(core: Core, mix: Floats, constant: Floats) -> Core:
    """Return the model whose decoder gives `targets @ mix + constant`, for an (R0, R) mix.

    If R is not R0, the caller gives the model other `outputs`.
    """
    old = core.decoder
    units, old_width = old.V.shape

    def mixed(rows: Floats) -> Floats:
        """Mix rows that are laid out as the traces are."""
        in_terms, beyond = np.hsplit(rows, [len(old.decay)])
        terms = in_terms.reshape(len(rows), old.terms, old_width + units)
        parts = [terms[:, :, :old_width] @ mix, terms[:, :, old_width:]]
        return np.hstack([np.concatenate(parts, axis=2).reshape(len(rows), -1), beyond])

    decoder = replace(
        old,
        W=mixed(old.W),
        decay=np.repeat(_decays_of(old), mix.shape[1] + units),
        b=np.append(old.b[:old_width] @ mix + constant, old.b[old_width:]),
        V=old.V @ mix,
        W_last=old.W_last @ mix if old.has_perceptron else None,
    )
    return _with_decoder(core, decoder, traces=mixed(core.parts(core.origins).traces))


def with_added_average(core: Core, decay: float, weights: Floats, average: Floats) -> Core:
    """Return the model whose decoder adds `average @ weights` to its targets.

    The weights are (F, R), and average[t] = decay average[t - 1] + (1 - decay) inputs[t]. A term
    with that decay is shared, so a decoder does not grow with each calibration. The (F,) `average`
    is the one that the model's origins are to have.
    """
    decoder = core.decoder
    traces = core.parts(core.origins).traces
    term_size = len(decoder.b)
    if not np.isclose(_decays_of(decoder), decay).any():
        traces = np.insert(traces, [len(decoder.decay)] * term_size, 0, axis=1)
        decoder = replace(
            decoder,
            W=np.pad(decoder.W, [(0, 0), (0, term_size)]),
            decay=np.append(decoder.decay, np.full(term_size, decay)),
            terms=decoder.terms + 1,
        )
    first = term_size * np.isclose(_decays_of(decoder), decay).argmax()
    columns = slice(first, first + weights.shape[1])
    traces = traces.copy()
    traces[:, columns] += average @ weights
    W = decoder.W.copy()
    # A stream computes trace = decay trace + inputs W, so (1 - decay) goes into the weights.
    W[:, columns] += (1 - decay) * weights
    return _with_decoder(core, replace(decoder, W=W), traces)


def _decays_of(decoder: Decoder) -> Floats:
    """Return the decay of each term. A decoder with no targets has none stored, and gives zeros."""
    if len(decoder.decay) == 0:
        return np.zeros(decoder.terms)
    return np.asarray(decoder.decay.reshape(decoder.terms, -1)[:, 0])


def _with_decoder(core: Core, decoder: Decoder, traces: Floats) -> Core:
    """Return the model with another decoder, and with these traces in its origins."""
    origins = np.hstack(core.parts(core.origins)._replace(traces=traces), dtype=np.float32)
    decoder = decoder.map(lambda array: array.astype(np.float32))
    return replace(core, decoder=decoder, origins=origins)
