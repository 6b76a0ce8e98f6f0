"""Which losses take an exposure, a column whose logarithm is added to the offset."""

from convexlearn.components.values import invalid
from convexlearn.losses.base import Loss

# These model the logarithm of a hazard, which the time at risk multiplies too.
_OF_HAZARDS = ("cloglog", "cox")


def check_exposure(loss: Loss) -> None:
    """Refuse `data.exposure` with a loss whose predictions it would not multiply."""
    is_users_own = loss.is_written_in_cvxpy or loss.extends is not None
    if is_users_own or loss.type in _OF_HAZARDS:
        return
    if not loss.has_log_link:
        raise invalid(
            f"An exposure multiplies the mean under a log link, which the {loss.type} loss does "
            "not have. Use a loss such as `poisson`, or name the column as `data.weight`. To add "
            "its logarithm to the score all the same, write `offset(log(COLUMN))` in a `formula`.",
            "data",
            "exposure",
        )
