"""Vectorized substitutes for what RE2 and TensorFlow lack: findall, lookaround and grouping."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import tensorflow as tf

from backwords.trainer.text.constants import DELIMITER

Result = TypeVar("Result")


class Pieces(NamedTuple):
    """The P substrings of a batch of strings, in order."""

    values: tf.Tensor  # [P]
    rows: tf.Tensor  # [P] int32, the index of the string
    columns: tf.Tensor  # [P] int32, the index within the string
    row_count: tf.Tensor  # []

    @property
    def is_match(self) -> tf.Tensor:
        """Which pieces [P] stood between a pair of delimiters."""
        return self.columns % 2 == 1

    @property
    def is_last(self) -> tf.Tensor:
        """Which pieces [P] end their string."""
        return shift_left(self.columns, 0) == 0

    def join_rows(self, values: tf.Tensor) -> tf.Tensor:
        """Concatenate `values` [P], one for each piece, into one string for each row."""
        return tf.strings.unsorted_segment_join(values, self.rows, self.row_count)


def split_pieces(text: tf.Tensor, delimiter: str = DELIMITER) -> Pieces:
    """Split `text` [B] at `delimiter`, keeping empty pieces. "" splits at runs of whitespace."""
    result = tf.raw_ops.StringSplitV2(input=text, sep=delimiter)
    rows, columns = tf.unstack(tf.cast(result.indices, tf.int32), num=2, axis=1)
    return Pieces(result.values, rows, columns, tf.size(text))


def split_matches(text: tf.Tensor, pattern: str) -> Pieces:
    """Split `text` [B] into non-matches and matches of `pattern`, which alternate."""
    return split_pieces(tf.strings.regex_replace(text, pattern, rf"{DELIMITER}\0{DELIMITER}"))


def match_prefix(text: tf.Tensor, pattern: str) -> tf.Tensor:
    """Return whether each string of `text` starts with a match of `pattern`."""
    return tf.strings.regex_full_match(text, f"(?s)(?:{pattern}).*")


def match_suffix(text: tf.Tensor, pattern: str) -> tf.Tensor:
    """Return whether each string of `text` ends with a match of `pattern`."""
    return tf.strings.regex_full_match(text, f"(?s).*(?:{pattern})")


def match_substring(text: tf.Tensor, pattern: str) -> tf.Tensor:
    """Return whether each string of `text` contains a match of `pattern`."""
    return tf.strings.regex_full_match(text, f"(?s).*(?:{pattern}).*")


def shift_left(values: tf.Tensor, padding: str | int) -> tf.Tensor:
    """Return the successor of each of `values` [P], and `padding` for the last."""
    return tf.concat([values, [padding]], 0)[1:]


def shift_right(values: tf.Tensor, padding: str | int) -> tf.Tensor:
    """Return the predecessor of each of `values` [P], and `padding` for the first."""
    return tf.concat([[padding], values], 0)[:-1]


def find_indices(mask: tf.Tensor) -> tf.Tensor:
    """Return the int32 indices at which `mask` [P] is true."""
    return tf.cast(tf.reshape(tf.where(mask), [-1]), tf.int32)


def scatter_values(tensor: tf.Tensor, indices: tf.Tensor, updates: tf.Tensor) -> tf.Tensor:
    """Return `tensor` [P] with `updates` [M] written at `indices` [M]."""
    return tf.tensor_scatter_nd_update(tensor, indices[:, None], updates)


def count_by_row(mask: tf.Tensor, rows: tf.Tensor, row_count: tf.Tensor) -> tf.Tensor:
    """Return how many of `mask` [P] are true in each of `row_count` rows, given `rows` [P]."""
    return tf.math.unsorted_segment_sum(tf.cast(mask, tf.int32), rows, row_count)


def assign_group_ids(rows: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """Return ids [P] below P that are equal where both `rows` [P] and `keys` [P] are equal."""
    key_ids = tf.unique(keys, tf.int64).idx
    return tf.unique(tf.cast(rows, tf.int64) * tf.size(keys, tf.int64) + key_ids).idx


def sort_by_group(group_ids: tf.Tensor) -> tf.Tensor:
    """Return the permutation [P] that sorts the int32 `group_ids` [P], keeping ties in order."""
    return tf.math.top_k(-group_ids, tf.size(group_ids)).indices


def rank_within_groups(group_ids: tf.Tensor) -> tf.Tensor:
    """Return how many earlier elements share each element's id in `group_ids` [P]."""
    order = sort_by_group(group_ids)
    sorted_ids = tf.gather(group_ids, order)
    ranks = tf.range(tf.size(order)) - tf.searchsorted(sorted_ids, sorted_ids)
    return tf.gather(ranks, tf.math.invert_permutation(order))


def compute_if_any(mask: tf.Tensor, compute: Callable[[], Result], default: Result) -> Result:
    """Return `compute()` if any of `mask` is true, and otherwise `default` without running it."""
    return tf.cond(tf.reduce_any(mask), compute, lambda: default)
