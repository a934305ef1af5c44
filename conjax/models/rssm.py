"""A recurrent state-space model (RSSM): a world model with a deterministic and a stochastic state."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from conjax.models.base import Predictor
from conjax.models.gru import GRULayer
from conjax.models.layers import Dense, append_input, sigmoid

# A log standard deviation lies between this value and 0, which keeps the KL divergence finite.
_MIN_LOG_STD = -6


class DiagonalGaussian(NamedTuple):
    """A Gaussian distribution with independent coordinates. Both attributes have the shape (size,)."""

    mean: jax.Array
    log_std: jax.Array


class RSSM(Predictor):
    """A GRU whose input is a stochastic state, which has a learned Gaussian prior and posterior.

    The first three quarters of the latent vector are the deterministic state. The last quarter is the prior
    mean of the stochastic state. Both describe the next time step, so `step` is the world model's open-loop
    transition, and `decode` is its decoder.

    Attributes:
        kl_weight: the weight of the KL term, relative to the mean squared reconstruction error.
        kl_balance: the fraction of the KL gradient that trains the prior. The rest trains the posterior.
    """

    kl_weight: float = 1e-4
    kl_balance: float = 0.8

    @property
    def noise_size(self) -> int:
        """The size of the stochastic state."""
        return self.compute_part_size(4)

    def setup(self) -> None:
        self.cell = GRULayer()
        self.readout = Dense(self.observed)
        self.prior = Dense(2 * self.noise_size)
        self.posterior = Dense(2 * self.noise_size)
        self.features = Dense(self.latent // 2)

    def update(self, z: jax.Array, x: jax.Array, u: jax.Array | None) -> jax.Array:
        """Advances the state with the posterior mean as the stochastic state. See `Predictor.update`."""
        deterministic, _ = self._split_state(z)
        posterior = self._compute_posterior(z, x)
        return self._advance_state(deterministic, posterior.mean, u)

    def infer(
        self, z: jax.Array, x: jax.Array, u: jax.Array | None, noise: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Advances the state with a sample from the posterior, for training.

        Args:
            z, x, u: as in `Predictor.update`.
            noise: (noise_size,) standard normal samples.

        Returns:
            The (latent,) next state, and the scalar loss
            mean |reconstruction - x|^2 + kl_weight * KL(posterior || prior).
        """
        deterministic, _ = self._split_state(z)
        prior = _create_gaussian(self.prior(deterministic))
        posterior = self._compute_posterior(z, x)
        sample = posterior.mean + jnp.exp(posterior.log_std) * noise
        reconstruction = self.decode(jnp.concatenate([deterministic, sample]))
        reconstruction_error = jnp.mean(jnp.square(reconstruction - x))

        # Both terms are multiples of the same divergence, but each trains only one distribution.
        prior_term = self.kl_balance * compute_kl_divergence(jax.lax.stop_gradient(posterior), prior)
        posterior_term = (1 - self.kl_balance) * compute_kl_divergence(
            posterior, jax.lax.stop_gradient(prior)
        )
        kl_divergence = prior_term + posterior_term

        next_z = self._advance_state(deterministic, sample, u)
        return next_z, reconstruction_error + self.kl_weight * kl_divergence

    def step(self, z: jax.Array, u: jax.Array | None) -> jax.Array:
        """Advances the state with the prior mean as the stochastic state. See `Predictor.step`."""
        deterministic, prior_mean = self._split_state(z)
        return self._advance_state(deterministic, prior_mean, u)

    def decode(self, z: jax.Array) -> jax.Array:
        """Returns the (observed,) linear readout of the (latent,) state `z`."""
        return self.readout(z)

    def _split_state(self, z: jax.Array) -> tuple[jax.Array, jax.Array]:
        deterministic, prior_mean = jnp.split(z, [self.latent - self.noise_size])
        return deterministic, prior_mean

    def _compute_posterior(self, z: jax.Array, x: jax.Array) -> DiagonalGaussian:
        """Returns the posterior given the observation `x`. Its mean is a learned shift of the prior mean."""
        innovation = x - self.decode(z)
        features = jnp.tanh(self.features(jnp.concatenate([z, x])))
        shift = _create_gaussian(self.posterior(jnp.concatenate([features, innovation])))
        _, prior_mean = self._split_state(z)
        return DiagonalGaussian(prior_mean + shift.mean, shift.log_std)

    def _advance_state(
        self, deterministic: jax.Array, stochastic: jax.Array, u: jax.Array | None
    ) -> jax.Array:
        next_deterministic = self.cell(deterministic, append_input(stochastic, u))
        next_prior = _create_gaussian(self.prior(next_deterministic))
        return jnp.concatenate([next_deterministic, next_prior.mean])


def compute_kl_divergence(first: DiagonalGaussian, second: DiagonalGaussian) -> jax.Array:
    """Returns the scalar KL(first || second), in nats."""
    log_std_ratio = first.log_std - second.log_std
    standardized_distance = (first.mean - second.mean) * jnp.exp(-second.log_std)
    variance_ratio = jnp.exp(2 * log_std_ratio)
    return jnp.sum(0.5 * (variance_ratio + standardized_distance**2 - 1) - log_std_ratio)


def _create_gaussian(layer_output: jax.Array) -> DiagonalGaussian:
    """Interprets the halves of a layer's output as a mean and a bounded log standard deviation."""
    mean, std_logit = jnp.split(layer_output, 2)
    return DiagonalGaussian(mean, _MIN_LOG_STD * sigmoid(std_logit))
