"""Low-pass masks."""

from collections.abc import Callable

import numpy as np

from faceleaf.methods.fbclus.grid import Floats, Stencil

# The response at a frequency, in units of 1 / (2π·sigma). The three pass about the same band.
RESPONSES: dict[str, Callable[[Floats], Floats]] = {
    "gaussian": lambda frequency: np.exp(-(frequency**2) / 2),
    "butterworth": lambda frequency: 1 / (1 + (frequency / 1.2) ** 4),
    "ideal": lambda frequency: (frequency <= 1.5).astype(np.float64),
}


def design(kind: str, sigma: float, shape: str, radius: int, dim: int) -> tuple[Stencil, Floats]:
    """Lay out a filter in the frequency domain, transform it back and cut it to a mask whose weights sum to 1."""
    axes = dim if shape == "box" else 1
    frequencies = np.fft.fftfreq(max(4 * radius + 1, 17)) * 2 * np.pi * sigma
    radial = np.sqrt(sum(np.ix_(*[frequencies**2] * axes)))
    impulse = np.fft.ifftn(RESPONSES[kind](radial)).real.clip(min=0)  # ringing must not make a density negative
    stencil = Stencil.of(shape, radius, dim)
    steps = np.arange(-radius, radius + 1)
    if shape == "box":
        weights = impulse[np.ix_(*[steps] * dim)].reshape(-1, len(steps))
    else:
        weights = impulse[stencil.offsets.sum(axis=1)[:, None] + steps] * (np.abs(steps) <= stencil.reach[:, None])
    return stencil, weights / weights.sum()
