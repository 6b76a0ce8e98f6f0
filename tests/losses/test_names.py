"""Other libraries' names for a loss, and names that plug-ins had first."""

import re
from typing import Literal

import pytest

import convexlearn as cl
from convexlearn import extension
from convexlearn.losses import LOSSES
from convexlearn.losses.foreign_names import FOREIGN_NAMES


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        *((name, "squared") for name in ("mse", "MSE", "gaussian", "reg:squarederror")),
        *((name, "logistic") for name in ("binomial", "log_loss", "LogLoss", "cross-entropy")),
        ("pinball", "quantile"),
        ("mae", "absolute"),
        ("multinomial", "softmax"),
        ("nb", "negative_binomial"),
        ("NegativeBinomial", "negative_binomial"),
        ("coxph", "cox"),
        ("polr", "ordinal"),
        ("ranksvm", "pairwise"),
    ],
)
def test_the_error_gives_our_name(theirs, ours):
    for loss in (theirs, {"type": theirs}):
        with pytest.raises(cl.SpecError, match=f"Unknown loss '{theirs}'. Here that is `{ours}`"):
            cl.Spec(loss=loss)


def test_every_name_that_is_given_is_a_loss():
    assert not set(FOREIGN_NAMES) & set(LOSSES)
    assert {re.match(r"`(\w+)`", ours)[1] for ours in FOREIGN_NAMES.values()} <= set(LOSSES)


@pytest.mark.parametrize("name", ["mse", "expectile"])
def test_a_plug_in_may_have_such_a_name_or_that_of_a_later_loss(name, monkeypatch):
    monkeypatch.setattr(LOSSES.plugins, "loaded", {})

    @extension.register
    class Own(extension.Loss):
        type: Literal[name] = name

        def expression(self, z, y):
            return (z - y) ** 2

    assert isinstance(cl.Spec(loss=name).loss, Own)
