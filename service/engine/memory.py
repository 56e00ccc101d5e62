"""Settings of the garbage collector and the allocator that keep them out of a frame's way."""

import gc

_ALLOCATIONS_BETWEEN_COLLECTIONS = 10_000

_LARGE_BLOCK_BYTES = 16 * 2**20
"""Larger than the arrays of any batch, and within the 32 MiB up to which glibc adapts."""


def freeze_modules() -> None:
    """Keep the collector from walking what has been imported, again and again while more loads."""
    gc.freeze()


def tune_for_serving() -> None:
    """Apply the settings. Call it once the modules and the models are loaded."""
    # A full collection would walk every module and model, and hold up frames meanwhile.
    gc.collect()
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)

    # glibc maps each large block afresh, so a batch's arrays would fault in their pages every time.
    # Once it has freed such a block, it reuses memory for any that is smaller: see M_MMAP_THRESHOLD
    # in mallopt(3), which holds from glibc 2.5 on. With another allocator this does nothing.
    block = bytes(_LARGE_BLOCK_BYTES)
    del block
