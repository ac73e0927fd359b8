from datetime import datetime, timedelta, timezone

import msgspec
import pytest

from equipoise.ledger import signing
from equipoise.ledger.chain import Head
from equipoise.ledger.checkpoint import Checkpoint, issue

# RFC 8032, section 7.1, test 1: the empty message.
SEED = bytes.fromhex("9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60")
PUBLIC = "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a"
SIGNATURE = (
    "e5564300c360ac729086e2cc806e828a84877f1eb8e5d974d873e06522490155"
    "5fb8821590a33bacc61e39701cf9b46bd25bf5f0595bbe24655141438e7a100b"
)
AT = datetime(2027, 1, 2, 4, 4, 5, tzinfo=timezone(timedelta(hours=1)))


def test_signatures_agree_with_the_published_vector():
    assert signing.public_key(SEED) == PUBLIC
    assert signing.sign(SEED, b"") == SIGNATURE
    assert signing.verify(PUBLIC, b"", SIGNATURE)
    assert not signing.verify(PUBLIC, b"x", SIGNATURE)
    assert signing.fingerprint(PUBLIC) == "21fe31dfa154a261626bf854046fd2271b7bed4b6abe45aa58877ef47f9721b9"


@pytest.mark.parametrize("malformed", ["", "zz", "ab", "é", None])
def test_a_malformed_key_or_signature_verifies_nothing(malformed):
    assert not signing.verify(malformed, b"", SIGNATURE)
    assert not signing.verify(PUBLIC, b"", malformed)


def test_a_checkpoint_signs_the_documented_message_and_survives_json():
    checkpoint = issue("trial/x", Head(12, "abcd"), AT, SEED)
    message = b"equipoise checkpoint 1\ntrial/x\n12\nabcd\n2027-01-02T03:04:05.000000Z\n"
    assert signing.verify(PUBLIC, message, checkpoint.signature)
    assert msgspec.json.decode(msgspec.json.encode(checkpoint), type=Checkpoint).is_authentic()


def test_the_other_streams_are_signed_in_order_of_their_names():
    checkpoint = issue("trial/x", Head(12, "abcd"), "2027", SEED, {"system": Head(3, "ef"), "access/x": Head(0, "01")})
    message = b"equipoise checkpoint 2\ntrial/x\n12\nabcd\n2027\naccess/x\n0\n01\nsystem\n3\nef\n"
    assert signing.verify(PUBLIC, message, checkpoint.signature)


@pytest.mark.parametrize("field", Checkpoint.__struct_fields__)
def test_changing_any_field_spoils_a_checkpoint(field):
    checkpoint = issue("trial/x", Head(12, "abcd"), AT, SEED, {"system": Head(3, "ef")})
    other = issue("trial/y", Head(13, "dcba"), "2028", bytes(32))
    assert not msgspec.structs.replace(checkpoint, **{field: getattr(other, field)}).is_authentic()


def test_a_line_feed_cannot_move_text_between_fields():
    signature = signing.sign(SEED, b"equipoise checkpoint 1\na\n1\n2\nabcd\n2027\n")
    assert not Checkpoint("a\n1", 2, "abcd", "2027", PUBLIC, signature).is_authentic()
