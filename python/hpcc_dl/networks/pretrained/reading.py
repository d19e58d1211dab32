"""Chooses the fields that go through the encoder, and reads them as it needs."""

import dataclasses
from typing import cast

from hpcc_dl.errors import OptionError, listing
from hpcc_dl.networks.pretrained.checkpoint import Checkpoint
from hpcc_dl.networks.pretrained.framing import Framing
from hpcc_dl.preprocessing import roles
from hpcc_dl.preprocessing.encoders import subwords
from hpcc_dl.preprocessing.encoders.base import Seen
from hpcc_dl.preprocessing.encoders.pictures import Picture
from hpcc_dl.preprocessing.features import Feature, Wishes
from hpcc_dl.preprocessing.pairs.pairing import PASSAGE
from hpcc_dl.preprocessing.pipeline import Preprocessing
from hpcc_dl.records.selection import Role

_IMAGE_ROLES = ("pixels", "image")


def fit_feature(checkpoint: Checkpoint, seen: Seen, role: Role | None, wishes: Wishes) -> Feature:
    name, stated, role = seen.field.name, role, role or Role(roles.infer(seen))
    # An encoder knows the words of titles and names, which training alone would have to spell.
    has_words = role.name == "name" and not stated and roles.holds_text(seen.sample)
    if checkpoint.reads_text and (role.name == "text" or has_words) and seen.kind == "string":
        if role.vocabulary:
            raise OptionError(
                f'roles, field "{name}": expected no vocabulary, as the encoder has its own.'
            )
        encoder = checkpoint.subwords(name, role.length)
        return Feature(name, seen.kind, subwords.ROLE, seen.unknown, encoder)
    if not checkpoint.reads_text and role.name == "image":
        return _picture(checkpoint.framing, seen, role, wishes)
    return Feature.fit(seen, stated, wishes)


def encoded_feeds(preprocessing: Preprocessing, reads_text: bool) -> list[str]:
    wanted = (subwords.ROLE,) if reads_text else _IMAGE_ROLES
    own = [name for name, pool in preprocessing.features_by_feed.items() if pool[0].role in wanted]
    return own + [PASSAGE] * (PASSAGE in preprocessing.feeds)


def check(checkpoint: Checkpoint, preprocessing: Preprocessing) -> None:
    if not preprocessing.task.fields:
        raise OptionError("target: expected a field for model.pretrained to predict, found none.")
    if not (encoded := encoded_feeds(preprocessing, checkpoint.reads_text)):
        kind, role = ("text", "text") if checkpoint.reads_text else ("images", "pixels[28, 28, 1]")
        found = listing(f"{feature.name} ({feature.role})" for feature in preprocessing.features)
        raise OptionError(
            f'Encoder "{checkpoint.name}" reads {kind}, but the features are: {found}. '
            f"Give a field the role {role}."
        )
    for name in () if checkpoint.reads_text else encoded:
        feature, shape = preprocessing.features_by_feed[name][0], preprocessing.feeds[name].shape
        if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
            raise OptionError(
                f'Field "{feature.name}": expected [height, width, channels] with 1 or 3 channels, '
                f"received {list(shape)}. Give it a role such as pixels[28, 28, 1]."
            )


def _picture(framing: Framing, seen: Seen, role: Role, wishes: Wishes) -> Feature:
    """Decodes straight to the size that the encoder crops from."""
    shape = role.shape or (framing.size[0], framing.size[-1], 3)
    fit = role.fit or ("crop" if len(framing.size) == 1 else "resize")
    feature = Feature.fit(seen, dataclasses.replace(role, shape=shape, fit=fit), wishes)
    encoder = dataclasses.replace(cast(Picture, feature.encoder), resampling=framing.smoothing)
    return dataclasses.replace(feature, encoder=encoder)
