"""Finding the same person again, in other clothes too, from images or video."""

from collections.abc import Iterator, Set
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainables.data.feed import Feed
from trainables.data.preprocessing import Preprocessing, choose_preprocessing
from trainables.data.reid.dataset import READERS, People, ReidData, load_reid
from trainables.data.reid.sampling import chunk_count, covering_clips, identity_chunks, pieces, random_clip
from trainables.data.reid.source import PROTOCOLS
from trainables.errors import InputError
from trainables.metrics import BLANK_METRIC, Metric
from trainables.metrics.estimate import Blocks, Estimate
from trainables.metrics.predictions import Predictions
from trainables.metrics.ranking import Ranking, rank_gallery
from trainables.models.build import architecture, build_backbone, expectations
from trainables.models.embedder import Embedder, keep_resolution_in_last_stage
from trainables.pictures import Picture, framed, spread
from trainables.regularizers import Batch, Context, Stack
from trainables.tasks.base import Environment, Scores, Task, finite
from trainables.tasks.recipe import recipe_for
from trainables.tasks.reid.losses import ClothesClassifier, clothes_adversarial_loss, triplet_loss
from trainables.tasks.reid.predictor import ReidCard, Reidentifier, raw_embeddings
from trainables.tasks.reid.settings import ReidConfig, ReidModelSettings
from trainables.training import team
from trainables.training.hardware import to_device
from trainables.training.optimization import Updater
from trainables.training.randomness import stream

RANKS = (1, 5, 10)
SCORES = {**{f"rank{rank}": f"rank-{rank}" for rank in RANKS}, "map": "mAP"}


class Reid(Task):
    Config = ReidConfig
    offers: ClassVar = {"logits", "class_counts", "likelihood_loss"}
    formats = READERS
    metrics: ClassVar = {
        score + suffix: Metric.rate(label + suffix.replace("_", " "))
        for suffix in PROTOCOLS
        for score, label in SCORES.items()
    } | BLANK_METRIC
    table_metrics: ClassVar = tuple(score + suffix for suffix in PROTOCOLS for score in ("rank1", "map"))
    # Three sets have `train` beside `query`, and differ only in their files' names. The narrowest pattern is first.
    landmarks: ClassVar = {
        "bounding_box_train/": "market1501",
        "rgb/test/A/": "prcc",
        "gallery.txt": "ccvid",
        "train/../query/*-*-*-*.*": "vc_clothes",
        "train/../query/*_*_c*_*.*": "ltcc",
        "train/../query/*_*_*.*": "celeb_reid",
    }
    load_data = staticmethod(load_reid)

    config: ReidConfig
    data: ReidData
    model: Embedder
    outfit_of_row: Tensor
    owns: Tensor

    def __init__(self, config: ReidConfig, data: ReidData, environment: Environment) -> None:
        super().__init__(config, data, environment)
        if isinstance(saved := environment.saved, Reidentifier):
            self.preprocessing, self.model, self.mirror = saved.preprocessing, saved.model, saved.card["mirror"]
            self.clip = saved.card["clip"] if data.video else (1, 1)
        else:
            self._build()
        frames = {name: people.frames for name, people in data.parts.items()}
        self.feed = Feed(frames, self.preprocessing, config.train.augment, self.hardware.device)

    def _build(self) -> None:
        config, data = self.config, self.data
        if config.train.cal_start is not None and not data.has_outfits:
            raise InputError("train.cal_start: CAL needs clothes labels, which this data lacks. Use null.")
        self.preprocessing = choose_preprocessing(config.data, data.train.frames, expectations(config.model), "stretch")
        self.clip = (config.data.clip_frames, config.data.clip_stride) if data.video else (1, 1)
        self.mirror = (
            config.train.augment.flip and not data.video if config.model.mirror is None else config.model.mirror
        )

        cut = [(piece, row) for row, span in enumerate(data.train.spans) for piece in pieces(span)]
        self.pieces = [piece for piece, _ in cut]
        self.identities, _, outfits = data.train.labels[[row for _, row in cut]].unbind(1)
        # For each identity, which outfits are theirs.
        owns = torch.zeros(int(self.identities.max()) + 1, int(outfits.max()) + 1, dtype=torch.bool)
        owns[self.identities, outfits] = True
        self.register_buffer("owns", owns, persistent=False)
        self.register_buffer("outfit_of_row", outfits, persistent=False)
        self.model = _network(config.model, self.preprocessing, len(owns))
        self.clothes = None if config.train.cal_start is None else ClothesClassifier(self.model.width, owns.shape[1])
        to_device(self, self.hardware.device)

    @staticmethod
    def default_metric(data_format: Any) -> str:
        return "rank1" if data_format in ("market1501", "celeb_reid") else "rank1_clothes_changing"

    @classmethod
    def main_metric(cls, data_format: Any) -> str:
        """The user's own data may have no clothes labels."""
        return cls.default_metric(data_format) if data_format in READERS.keys() - {"table"} else "rank1"

    @staticmethod
    def recipe(data: ReidData) -> dict[str, Any]:
        sections = recipe_for(data.train.frames, {"enlarge": 0.5, "erase": 0.5})
        if max(data.train.frames.median_size) > 256:
            sections["data"]["size"] = [256, 128]
        if not data.scorable_queries("validation", "_clothes_changing"):
            sections["search"] = {"metric": "rank1"}
        return sections

    @staticmethod
    def predictor(card: ReidCard, device: str) -> Reidentifier:
        settings, preprocessing = ReidModelSettings(**card["model"]), Preprocessing(**card["preprocessing"])
        return Reidentifier(_network(settings, preprocessing, len(card["classes"])), card, device)

    def card(self) -> ReidCard:
        return {
            "model": architecture(self.config.model),
            "classes": [f"identity {number}" for number in range(len(self.owns))],
            "train_counts": self.identities.bincount().tolist(),
            "preprocessing": self.preprocessing.model_dump(),
            "mirror": self.mirror,
            "clip": self.clip,
        }

    def check(self, fetch_weights: bool) -> None:
        for part in self.data.parts:
            self.feed.store(part)

    def undefined_metrics(self, split: str) -> set[str]:
        return {
            score + suffix for suffix in PROTOCOLS if not self.data.scorable_queries(split, suffix) for score in SCORES
        }

    def head_parameters(self) -> list[nn.Parameter]:
        return [*self.model.neck.parameters(), *self.model.classifier.parameters()]

    def context(self) -> Context:
        return self.context_with(class_counts=self.identities.bincount())

    def make_updaters(self, regularizer_parameters: list[nn.Parameter]) -> dict[str, Updater]:
        updaters = super().make_updaters(regularizer_parameters)
        if self.clothes is not None:
            updaters["clothes"] = Updater(self.clothes.parameters(), self.config.train, self.hardware, scheduled=False)
        return updaters

    def steps_per_epoch(self) -> int:
        train = self.config.train
        samples = chunk_count(self.identities, train.samples_per_identity) * train.samples_per_identity
        return train.steps_per_epoch or max(1, samples // train.rows_per_step)

    def batches(self, epoch: int, sampling_weights: Tensor | None) -> Iterator[Batch]:
        if sampling_weights is not None:
            raise InputError("Re-identification samples by identity, so it cannot follow a method's sampling weights.")
        train, seed, steps = self.config.train, self.config.seed, self.steps_per_epoch()
        order = stream(seed, "order", epoch)
        row_batches: list[Tensor] = []
        while len(row_batches) < steps:
            rows = identity_chunks(self.identities, train.samples_per_identity, order).flatten()
            row_batches += rows.split(train.rows_per_step)[: max(1, len(rows) // train.rows_per_step)]
        del row_batches[steps:]
        clips = [
            torch.tensor([random_clip(self.pieces[row], *self.clip, order) for row in rows]) for rows in row_batches
        ]
        inputs = self.feed.augmented(map(self._as_rows, clips), stream(seed, "augment", epoch))
        for step, (rows, samples) in enumerate(zip(row_batches, inputs, strict=True)):
            yield self.batch(samples, self.identities[rows], rows, epoch + step / steps)

    def step(self, batch: Batch, stack: Stack, updaters: dict[str, Updater]) -> dict[str, Tensor]:
        def forward(inputs: Tensor, _: bool) -> tuple[Tensor, Tensor]:
            return self.model.classifier(embeddings := self.model.embed(inputs)), embeddings

        train, probed = self.config.train, stack.probe(batch)
        logits, with_probes = self.forward_pass(probed, forward)
        identity_loss = partial(F.cross_entropy, reduction="none", label_smoothing=train.label_smoothing)
        loss, parts = stack.objective(probed, logits, identity_loss)
        embeddings = probed.real(with_probes).float()
        if train.triplet_weight:
            parts["triplet_loss"] = triplet_loss(embeddings, batch.targets, train.triplet_margin)
            loss = loss + train.triplet_weight * parts["triplet_loss"]
        if self.clothes is not None and batch.epoch >= (train.cal_start or 0):
            outfits = self.outfit_of_row[batch.rows]
            parts["clothes_loss"] = F.cross_entropy(self.clothes(embeddings.detach()), outfits)
            updaters["clothes"].step(parts["clothes_loss"])
            owned = self.owns[batch.targets]
            parts["cal_loss"] = clothes_adversarial_loss(self.clothes(embeddings), outfits, owned, train.cal_epsilon)
            loss = loss + parts["cal_loss"]
        updaters["model"].step(loss)
        return parts

    def evaluate(self, split: str) -> Scores:
        query, gallery = self.data.held_out[split]
        device = self.hardware.device
        sought, known = self._query_and_gallery(split)
        rankings = rank_gallery(
            lambda rows: sought[rows] @ known.T, query.labels.to(device), gallery.labels.to(device), self.data.protocols
        )

        columns = self.data.naming.columns(query.frames.take([span[0] for span in query.spans]))
        columns["unit"] = self.data.query_units(split)
        for suffix, ranking in rankings.items():
            columns |= {f"{name}{suffix}": values for name, values in vars(ranking).items()}
        blank = self.model(self.preprocessing.blank(1, device)).softmax(1).max().item()
        skipped = {f"rank1{suffix}": int((ranking.first_match == 0).sum()) for suffix, ranking in rankings.items()}
        scores = self.scores_from(Predictions(columns), blank_top_probability=blank)
        return replace(scores, details={"queries_without_a_match": skipped})

    @classmethod
    def estimates(cls, predictions: Predictions, blocks: Blocks, names: Set[str]) -> dict[str, Estimate]:
        found: dict[str, Estimate] = {}
        columns = predictions.columns
        for suffix in (suffix for suffix in PROTOCOLS if f"first_match{suffix}" in columns):
            ranking = Ranking(columns[f"first_match{suffix}"], columns[f"average_precision{suffix}"])
            found |= {f"rank{rank}{suffix}": ranking.cmc(rank, blocks) for rank in RANKS}
            found[f"map{suffix}"] = ranking.mean_average_precision(blocks)
        return found

    def pictures(self) -> dict[str, Picture]:
        query, gallery = self.data.held_out["validation"]
        suffix = "_clothes_changing" if self.data.scorable_queries("validation", "_clothes_changing") else ""
        protocol, (sought, known) = self.data.protocols[suffix], self._query_and_gallery("validation")
        scorable = [
            row for row in spread(len(sought), 100) if protocol.masks(query.labels[[row]], gallery.labels)[1].any()
        ]

        def image(people: People, row: int) -> np.ndarray:
            return self.preprocessing.decoder(people.frames.refs[people.spans[row][0]])

        tiles = []
        for row in (scorable[place] for place in spread(len(scorable), 5)):
            [ranked], [matches] = protocol.masks(query.labels[[row]], gallery.labels)
            order = (known @ sought[row]).cpu().argsort(descending=True, stable=True)
            tiles.append(
                [
                    image(query, row),
                    *(framed(image(gallery, each), bool(matches[each])) for each in order[ranked[order]][:7].tolist()),
                ]
            )
        caption = (
            f"Validation queries and their nearest images under rank1{suffix}. Blue frames match; orange ones do not."
        )
        return (
            {"retrieval": Picture(tiles, caption, ["query", *map(str, range(1, max(map(len, tiles))))])}
            if tiles
            else {}
        )

    def _query_and_gallery(self, split: str) -> tuple[Tensor, Tensor]:
        query, gallery = self.data.held_out[split]
        known = self._embeddings(f"{split} gallery")
        return known if query is gallery else self._embeddings(f"{split} query"), known

    def _embeddings(self, part: str) -> Tensor:
        spans, device = self.data.parts[part].spans, self.hardware.device
        clips = [(row, clip) for row, span in enumerate(spans) for clip in covering_clips(span, *self.clip)]
        owners, frames = (
            torch.tensor(column).split(self.config.train.batch_size) for column in zip(*clips, strict=True)
        )
        owners, frames = owners[team.own(len(owners))], frames[team.own(len(frames))]
        # Summed and normalised in place, since a large gallery has no room for a second copy.
        totals = torch.zeros(len(spans), self.model.width, device=device)
        for rows, inputs in zip(owners, self.feed.plain(part, map(self._as_rows, frames)), strict=True):
            totals.index_put_(
                (rows.to(device),), finite(raw_embeddings(self.model, self.mirror, inputs)), accumulate=True
            )
        return F.normalize(team.add_up(totals), out=totals)

    def _as_rows(self, clips: Tensor) -> Tensor:
        return clips if self.data.video else clips[:, 0]


def _network(settings: ReidModelSettings, preprocessing: Preprocessing, identities: int) -> Embedder:
    backbone = build_backbone(settings, preprocessing.channels, preprocessing.size)
    if settings.last_stride == 1:
        keep_resolution_in_last_stage(backbone)
    return Embedder(backbone, settings.pooling, identities)
