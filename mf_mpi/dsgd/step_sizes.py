"""Step sizes and penalties for ratings.

Adaptive steps work on ratings divided by their deviation. A row's step falls with its number of
ratings. Its penalty follows the noise σ², which is the held-out squared error: a factor must stand
out from what noise alone would produce, and that is more where the ratings are few.
"""

from mf_mpi.dsgd.rows import Steps
from mf_mpi.dsgd.schedule import Schedule
from mf_mpi.options import Options

# Fitted together, on real and generated data from 3 to 170 ratings a user. Larger steps learn
# sooner and leave more noise; larger penalties overfit later and fit less.
SETTLED_RATINGS = 55  # a row's step starts to fall here
BIAS_SETTLED_RATINGS = 24
BIAS_RATE = 0.45  # of the factors' rate
HALVING_EPOCHS = 14  # the rate has halved after this many
FLAT_PENALTY = 0.67  # times σ³ and the data's sparsity
ROOT_PENALTY = 0.62  # times σ³ / √n
ONCE_PENALTY = 1.6  # times σ² / n
# Penalties start at half their size, since short training restrains the factors by itself.
PENALTY_EPOCHS = 3
# A bias has the penalty σ² / (τ² n), where τ² is the variance between users or items. 1 / τ² stays
# within these bounds: the rates suit the lower, and at the upper, biases only break ties.
BIAS_PENALTIES = (4.0, 1e6)
SHORT_TRAINING = 2.0  # restrains a bias as so much of that penalty would


def bias_penalty(variance: float) -> float:
    least, most = BIAS_PENALTIES
    return max(least, 1 / max(variance, 1 / most) - SHORT_TRAINING)


def constant_steps(options: Options, schedule: Schedule) -> tuple[Steps, Steps]:
    """Return the steps of the factors and of the biases."""
    steps = Steps(options.lr_all * schedule.damping, flat=options.reg_all)
    return steps, steps if options.biased else Steps(0)


def adaptive_steps(
    options: Options, schedule: Schedule, sparsity: float, bias_penalty: float
) -> tuple[Steps, Steps]:
    """`sparsity` is the mean of 1/√n over the ratings, of their users plus of their items."""
    rate = (
        options.lr_all
        * schedule.pace
        / (1 + schedule.epoch / (HALVING_EPOCHS * schedule.stiffness))
    )
    growth = (schedule.epoch + PENALTY_EPOCHS) / (schedule.epoch + 2 * PENALTY_EPOCHS)
    noise, cubed = schedule.noise, schedule.noise**1.5
    flat = options.reg_all if options.reg_all >= 0 else growth * FLAT_PENALTY * cubed * sparsity
    root, once = growth * ROOT_PENALTY * cubed, growth * ONCE_PENALTY * noise
    factor = Steps(rate / schedule.stiffness, SETTLED_RATINGS, flat, root, once)
    # A penalty pulls as so many more ratings would, and shortens the step as they would.
    settled = BIAS_SETTLED_RATINGS + (bias_penalty - BIAS_PENALTIES[0]) * noise
    bias = Steps(
        BIAS_RATE * rate * bool(options.biased) * (BIAS_SETTLED_RATINGS / settled),
        settled,
        flat=0 if options.n_factors else flat,
        once=bias_penalty * noise,
    )
    return factor, bias
