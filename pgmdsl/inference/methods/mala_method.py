"""`mala`: the Metropolis-adjusted Langevin algorithm on all the continuous variables.

`auto` reaches MALA through `gibbs`, for the variables that have no conjugate full conditional.
"""

from pgmdsl.inference.mcmc.block_method import register_block_method
from pgmdsl.inference.mcmc.transitions.hamiltonian_monte_carlo import HamiltonianMonteCarlo

register_block_method(
    "mala",
    "step down the energy's gradient with noise, and accept or reject, in many chains at once",
    keeps_conjugate_updates=False,
)(HamiltonianMonteCarlo)
