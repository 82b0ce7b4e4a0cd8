"""Metrics of a predictor on labelled samples, through the same path that users' files take.

`observe` returns one small record for each sample, and `headline` computes metrics from records,
so that several processes can share the first step. `capsight.evaluate.report` has the full tables.
"""

from capsight.evaluate.scoring import Record, evaluate, headline, observe

__all__ = ["Record", "evaluate", "headline", "observe"]
