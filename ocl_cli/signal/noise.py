"""How much noise an estimate owes to its timing alone.

A long event's estimate is quieter than a brief one's, which would name the event even in pure noise.
"""

import numpy as np
from numpy.fft import irfft, rfft

from ocl_cli.participant import Array
from ocl_cli.signal.cleaning import Cleaner

_CORRECTIONS = 4
_VOXELS_AT_ONCE = 2048
_NEGLIGIBLE = 1e-9


def noise_scale(weights: Array, cleaned: Array, cleaner: Cleaner) -> Array:
    """The standard deviation of each estimate in pure noise, `sqrt(w' R C R w)`.

    R is the cleaning. C is the covariance of the stationary noise that, once cleaned, has unit variance and
    the autocorrelation pooled over the voxels. Products with C are taken as padded spectra.

    Args:
        weights: (E, T) each event's weights w on the cleaned volumes.
        cleaned: (T, V) the run, after `cleaner`.
        cleaner: the run's nuisance regression.

    Returns:
        (E,) the standard deviations; 1 where an event has no estimate.
    """
    spectrum = noise_spectrum(cleaned, cleaner)
    gain = np.abs(rfft(cleaner.through(weights), 2 * (len(spectrum) - 1))) ** 2
    variance = irfft(gain * spectrum)[:, 0]
    return np.sqrt(np.where(variance > _NEGLIGIBLE, variance, 1.0))


def noise_spectrum(cleaned: Array, cleaner: Cleaner) -> Array:
    """The padded spectrum of the stationary noise that, once cleaned, looks like these (T, V) volumes."""
    length = 1 << (2 * len(cleaned) - 1).bit_length()
    observed = _pooled_spectrum(cleaned, cleaner.usable, length)
    # The cleaned data's own spectrum lacks what the cleaning took, and R would take that a second time.
    spectrum = np.ones_like(observed)
    for _ in range(_CORRECTIONS):
        expected = _after_cleaning(spectrum, cleaner)
        seen = expected > _NEGLIGIBLE * expected.max()
        spectrum[seen] *= observed[seen] / expected[seen]
    return spectrum


def _pooled_spectrum(cleaned: Array, usable: Array, length: int) -> Array:
    """The voxels' mean periodogram, scaled to unit variance in each usable volume."""
    power = np.zeros(length // 2 + 1)
    for start in range(0, cleaned.shape[1], _VOXELS_AT_ONCE):
        voxels = cleaned[:, start : start + _VOXELS_AT_ONCE].T * usable
        power += (np.abs(rfft(voxels, length)) ** 2).sum(axis=0)
    return power * np.count_nonzero(usable) / (irfft(power)[0] or 1)


def _after_cleaning(spectrum: Array, cleaner: Cleaner) -> Array:
    """The expected periodogram of (U - Q Q') x: U keeps the usable volumes, and Q spans the regressors."""
    usable, length = cleaner.usable, 2 * (len(spectrum) - 1)
    basis = cleaner.basis.T * usable
    waves = rfft(basis, length)
    coloured = irfft(waves * spectrum)[:, : len(usable)] * usable
    pairs = irfft(np.abs(rfft(usable, length)) ** 2)
    kept = rfft(irfft(spectrum) * pairs).real
    removed = 2 * rfft(coloured, length) - (basis @ coloured.T) @ waves
    return kept - (waves.conj() * removed).real.sum(axis=0)
