"""Telling whether a bundle was trained on the rows that it is being measured on.

The manifest's sketch holds a few hundred exact hashes, which a small file would seldom contain. So training also
leaves a bitmap in which every row sets one bit. Two in five unrelated rows find their bit set too, so the bitmap
reveals nothing about any one payment, yet it detects a file of a dozen training rows.
"""

from pathlib import Path

import numpy as np
from scipy.stats import binom

from fraudgate.bundles.bundle import Bundle
from fraudgate.inputs.payments import Payments
from fraudgate_training.data.dataset import sketch_hashes

ROW_BITMAP = "training_rows.bin"
_ROWS_PER_BYTE = 4
_BY_CHANCE = 1e-4


def row_bitmap(payments: Payments) -> bytes:
    hashes = sketch_hashes(payments)
    bits = np.zeros(8 * (len(hashes) // _ROWS_PER_BYTE + 1), np.bool_)
    bits[hashes % np.uint64(len(bits))] = True
    return np.packbits(bits).tobytes()


def trained_on_share(bundle: Bundle, payments: Payments) -> float:
    """About what share of the distinct payments were training rows; 0 without good evidence of any."""
    hashes, path = sketch_hashes(payments), Path(bundle.origin) / ROW_BITMAP
    if path.is_file() and len(bits := np.unpackbits(np.fromfile(path, np.uint8))):
        hits, chance = int(bits[hashes % np.uint64(len(bits))].sum()), bits.mean()
        if binom.sf(hits - 1, len(hashes), chance) < _BY_CHANCE:
            return float((hits / len(hashes) - chance) / (1 - chance))
    sketch = np.array(bundle.manifest.training.row_sketch, np.uint64)
    comparable = hashes[hashes <= sketch.max(initial=0)]
    return float(np.isin(comparable, sketch).mean()) if len(comparable) else 0.0
