import random

import pyarrow as pa
import tensorflow as tf

from backwords.components.ingestion.external_sort import add_hash_columns
from backwords.components.ingestion.filters import normalize_lines
from backwords.components.ingestion.source_hashes import HASH_RANGE, hash_sources
from backwords.trainer.text.folding import fold_source


def test_source_hash_is_that_of_text_folded_by_tokenizer():
    generator = random.Random(0)
    alphabet = "aeé語  '’‘ʼ´＇\u0301\xad\xa0\x7f\t\u061c\u200b\u200c\u200f\u202b\u2066\ufeff"
    lines = ["".join(generator.choices(alphabet, k=generator.randrange(8))) for _ in range(2000)]
    sources = normalize_lines(lines).to_pylist()
    expected = tf.strings.to_hash_bucket_fast(fold_source(tf.constant(sources)), HASH_RANGE)
    assert hash_sources(sources).tolist() == expected.numpy().tolist()


def test_no_sources_have_no_hashes():
    assert hash_sources([]).tolist() == []


def test_apostrophe_variants_share_source_hash_and_are_not_duplicates():
    sources = ["It's late.", "It’s late.", "It's late."]
    targets = ["C'est tard.", "C'est tard.", "C’est tard."]
    pairs = add_hash_columns(pa.table({"source": sources, "target": targets}), "en-fr")
    assert len(pairs["source_hash"].unique()) == 1
    assert len(pairs["pair_hash"].unique()) == 3
