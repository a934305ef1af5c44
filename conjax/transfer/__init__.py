"""Transfer of the dynamics of a system A to a sensor B that has few samples, none of them paired with A's.

`dataset` runs these stages, and docs/transfer.md describes the method:

1. `loading` reads or simulates both systems (`simulation`), and gives them one time step (`resampling`).
2. `held_out` splits B's samples into a training part and a held-out part.
3. `observation_model` fits the map from A's states to B's observations, by `refinement` or by one of the
   `controls`. The refinement is built on `dynamics`, `denoising`, `initialization` and `smoother`.
4. After training, `results` accepts or rejects the transfer.
"""
