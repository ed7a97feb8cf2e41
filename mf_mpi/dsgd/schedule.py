"""When training stops, and how long its steps are until then.

Training first searches: it takes full steps, and watches ratings that it does not learn from. Once
their loss stalls it finishes: the steps fall linearly to zero, which removes their noise, and the
held-out ratings are learned too. A given number of epochs is divided between the two in advance.
"""

import dataclasses
import math
from dataclasses import dataclass, field

# An epoch that lowers the held-out loss by less than this share has stalled.
PROGRESS = 0.004
# The loss of n held-out ratings changes by about this share over √n from epoch to epoch, by chance.
JITTER = 0.5
# So many stalled epochs in a row end the search; more if chance could hide progress.
PATIENCE = 2
# Long progress is slow progress, so a stall must also last this share of the epochs so far.
PATIENCE_SHARE = 0.25
PATIENCE_RANKING = 60  # with half as many, chance in the length of a run moves its NDCG by 3%
# Once the biases are learned, the loss may lie flat while the factors grow from their small start.
# Until the held-out loss is this share under the second epoch's, the search waits longer.
FORMED = 0.04
PATIENCE_UNFORMED = 12
# The finish goes on fitting, so the search ends as soon as an epoch mostly memorises: it lowers the
# training loss by so many times the share by which it lowers the held-out loss.
MEMORISING = 5

SEARCH_SHARE = 0.45  # of a given number of epochs
FINISH_SHARE = 0.6  # of the epochs that the search took
FEWEST_FINISHING_EPOCHS = 5
MOST_SEARCHING_EPOCHS = 500
# For too few ratings to hold any out, and for folding in.
BLIND_EPOCHS = 30


@dataclass
class Schedule:
    """The same on all ranks, and all that a checkpoint needs beside the rows."""

    anneals: bool  # False for constant steps, which have no finish
    overfits: bool  # False for a ranking, which goes on improving while its loss creeps
    stiffness: float = 1.0  # how many times shorter than usual the steps are
    jitter: float = 0.0
    searching_epochs: int = MOST_SEARCHING_EPOCHS
    epochs: int | None = None  # None until the search ends
    epoch: int = 0  # the number done
    damping: float = 1.0  # lowered after each divergence
    noise: float = 1.0  # the latest held-out loss of the search
    shrinkage: float = 0.0  # see Rule.shrink; chosen as the search ends, and applied last
    stalled: int = 0
    mark: float = math.inf  # the held-out loss at the last progress
    best_epoch: int = 0
    training_losses: list[float] = field(default_factory=list)
    held_losses: list[float] = field(default_factory=list)  # for as long as they are held out

    def planned(self, epochs: int, held: int) -> Schedule:
        """`epochs` is −1 to stop by itself; `held` is the number of held-out ratings."""
        if epochs < 0 and held:
            return dataclasses.replace(self, jitter=JITTER / math.sqrt(held))
        epochs = epochs if epochs > 0 else BLIND_EPOCHS
        return dataclasses.replace(self, searching_epochs=int(epochs * SEARCH_SHARE), epochs=epochs)

    @property
    def searching(self) -> bool:
        return self.epoch < self.searching_epochs

    @property
    def done(self) -> bool:
        return self.epoch == self.epochs

    @property
    def pace(self) -> float:
        """The share of a full step that the next epoch takes."""
        if self.epochs is None or self.searching:
            return self.damping
        return self.damping * (self.epochs - self.epoch) / (self.epochs - self.searching_epochs + 1)

    @property
    def share_done(self) -> float:
        """A guess, until the search ends."""
        searched = self.epoch + 2 * PATIENCE
        return self.epoch / (self.epochs or searched + self._finishing_epochs(searched))

    def record(self, training_loss: float, held_loss: float | None) -> None:
        self.training_losses.append(training_loss)
        if held_loss is not None:
            if held_loss < min(self.held_losses, default=math.inf):
                self.best_epoch = self.epoch + 1
            self.held_losses.append(held_loss)
        if held_loss is not None and self.searching:
            self.noise = min(1.0, held_loss)
            self.stalled += 1
            if held_loss < self.mark * (1 - PROGRESS):
                self.mark, self.stalled = held_loss, 0
        self.epoch += 1
        if self.epochs is None and (not self.searching or self._search_is_over()):
            self.searching_epochs = self.epoch
            self.epochs = self.epoch + self._finishing_epochs(self.epoch)

    def _search_is_over(self) -> bool:
        if not self.overfits or self.epoch < 3:
            return self.stalled >= PATIENCE_RANKING
        if _gain(self.held_losses[1], self.held_losses[-1]) < FORMED + self.jitter:
            return self.stalled >= max(
                PATIENCE_UNFORMED * self.stiffness, PATIENCE_SHARE * self.epoch
            )
        learned = max(_gain(*self.held_losses[-2:]), self.jitter, PROGRESS)
        if self.anneals and _gain(*self.training_losses[-2:]) > MEMORISING * learned:
            return True
        return self.stalled >= max(PATIENCE + self.jitter // PROGRESS, PATIENCE_SHARE * self.epoch)

    def _finishing_epochs(self, searched: int) -> int:
        return max(FEWEST_FINISHING_EPOCHS, int(searched * FINISH_SHARE)) if self.anneals else 0


def _gain(before: float, after: float) -> float:
    return 1 - after / before if before else 0.0
