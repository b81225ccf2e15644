"""The weights that a perfect density-ratio estimate would give. They read the true groups, so they are a ceiling."""

from torch import Tensor

from trainables.metrics.density_ratio import group_shares
from trainables.regularizers.base import Context, RowWeights


class OracleWeight(RowWeights):
    """Weighs each biased image by its group's share of the reference over its share of the biased set."""

    title = "Oracle weights"

    def needs(self) -> set[str]:
        return {"reference", "source_groups"}

    def row_weights(self, context: Context) -> Tensor:
        sources = context.sources
        assert sources is not None and sources.groups is not None
        biased_shares, reference_shares = map(group_shares, sources.groups)
        return sources.over_training_rows((reference_shares / biased_shares)[sources.groups[0]].float(), 1.0)
