"""Reconstructs a sky from simulated interferometer data, with NIFTy's MGVI and geoVI.

Both apply Jᵀ N⁻¹ J, so both need forward and reverse mode of the same custom code: here ducc0's gridder as
a `dm.linear`, and a nonlinear kernel in NumPy. It saves imaging.png.
"""

from collections.abc import Callable
from typing import Any

import ducc0
import jax
import jax.numpy as jnp
import nifty.re as jft
import numpy as np
from matplotlib.figure import Figure
from scipy import special

import dualmode as dm

SIDE, PIXEL, NOISE = 32, 1e-4, 2.0  # the pixel's size is in radians
RNG = np.random.default_rng(1)
UVW = np.pad(RNG.normal(0, 0.11 / PIXEL, (300, 2)), ((0, 0), (0, 1)))  # in wavelengths
GRIDDER = {
    "uvw": UVW,
    "freq": np.array([299792458.0]),
    "pixsize_x": PIXEL,
    "pixsize_y": PIXEL,
    "epsilon": 1e-12,
}


def to_visibilities(sky: np.ndarray) -> np.ndarray:
    return ducc0.wgridder.dirty2vis(dirty=sky, do_wgridding=False, **GRIDDER)[:, 0]


def to_sky(visibilities: np.ndarray) -> np.ndarray:
    """vis2dirty is the adjoint, and the transpose is the adjoint of the conjugate."""
    conjugate = visibilities.conj()[:, None]
    return ducc0.wgridder.vis2dirty(vis=conjugate, npix_x=SIDE, npix_y=SIDE, do_wgridding=False, **GRIDDER)


response = dm.linear(
    to_visibilities, to_sky, out=lambda sky: jax.ShapeDtypeStruct((len(UVW),), complex), backend="numpy"
)

# Softplus keeps the sky positive. Its slope is saved as a residual, so the hundreds of products with J and
# Jᵀ in each conjugate-gradient solve are one multiplication each.
brightness = dm.kernel(
    lambda field: (np.logaddexp(0, field), special.expit(field)),
    jvp=lambda primals, tangents, slope: slope * tangents[0],
    vjp=lambda primals, cotangent, slope: (slope * cotangent,),
    hvp=lambda x, cotangent, t: (special.expit(x[0]) * special.expit(-x[0]) * cotangent * t[0],),
    out=lambda field: (field, field),
    residuals=True,
    backend="numpy",
)


def smooth_field(excitations: jax.Array) -> jax.Array:
    k = np.hypot(*np.meshgrid(*[np.fft.fftfreq(SIDE, 1 / SIDE)] * 2))
    amplitude = (1 + (k / 3) ** 2) ** -1.5
    return (
        2.5 * jnp.fft.ifft2(amplitude / np.sqrt((amplitude**2).mean()) * jnp.fft.fft2(excitations)).real - 2
    )


def simulate() -> tuple[np.ndarray, np.ndarray]:
    """The true sky, and its noisy visibilities."""
    rng = np.random.default_rng(2)
    truth = np.asarray(brightness(smooth_field(rng.normal(size=(SIDE, SIDE)))))
    return truth, to_visibilities(truth) + NOISE * (rng.normal(size=(len(UVW), 2)) @ [1, 1j])


def reconstruct(
    data: np.ndarray, response: Callable[[Any], Any], brightness: Callable[[Any], Any], iterations: int = 6
) -> np.ndarray:
    """Posterior samples of the sky: MGVI for the first half of the iterations, then geoVI."""

    def parts(z: Any) -> jax.Array:
        return jnp.stack([z.real, z.imag])

    forward = jft.Model(
        lambda x: parts(response(brightness(smooth_field(x)))), domain=jft.ShapeWithDtype((SIDE, SIDE))
    )
    likelihood = jft.Gaussian(parts(data), lambda r: r / NOISE**2, lambda r: r / NOISE).amend(forward)
    solver = {"name": None, "absdelta": 1e-6, "maxiter": 100}
    samples, _ = jft.optimize_kl(
        likelihood,
        jnp.zeros((SIDE, SIDE)),
        key=jax.random.key(0),
        n_total_iterations=iterations,
        n_samples=4,
        sample_mode=lambda i: "linear_resample" if i < iterations // 2 else "nonlinear_resample",
        draw_linear_kwargs={"cg_name": None, "cg_kwargs": {"absdelta": 1e-6, "maxiter": 200}},
        nonlinearly_update_kwargs={
            "minimize_kwargs": {"name": None, "xtol": 1e-3, "maxiter": 3, "cg_kwargs": solver}
        },
        kl_kwargs={"minimize_kwargs": {"name": None, "xtol": 1e-3, "maxiter": 4, "cg_kwargs": solver}},
    )
    return np.array([brightness(smooth_field(sample)) for sample in samples])


def draw(truth: np.ndarray, skies: np.ndarray, file: str) -> None:
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    panels = {"truth": truth, "posterior mean": skies.mean(0), "posterior sd": skies.std(0, ddof=1)}
    for axes, (title, image) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        style = {"cmap": "viridis"} if "sd" in title else {"cmap": "inferno", "vmax": truth.max()}
        figure.colorbar(axes.imshow(image.T, origin="lower", vmin=0, **style), label="brightness")
        axes.set(title=title, xlabel="pixel")
    figure.savefig(file, dpi=80)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    dm.check(response, np.ones((SIDE, SIDE)))
    dm.check(brightness, np.linspace(-3, 3, 7))
    truth, data = simulate()
    draw(truth, reconstruct(data, response, brightness), "imaging.png")
