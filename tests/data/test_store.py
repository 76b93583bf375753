import numpy as np
import pytest

from rlcap.data.feature_cache import FeatureCache
from rlcap.data.store import TABLE, Dataset, write_dataset
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder
from rlcap.storage.formats import DATASET

COLUMNS = {
    "id": ["a", "b", "c"],
    "path": ["/a.jpg", "/b.jpg", "/c.jpg"],
    "split": ["train", "train", "val"],
    "references": [["A dog.", "A big dog"], ["A cat"], ["A zebra"]],
    "digest": ["a" * 64, "b" * 64, "c" * 64],
}
VECTORS = np.arange(6, dtype=np.float16).reshape(3, 2)
GRIDS = np.arange(24, dtype=np.float16).reshape(3, 4, 2)


@pytest.fixture
def folder(tmp_path):
    folder = Folder.at(tmp_path)
    with folder.claim(DATASET):
        write_dataset(folder, COLUMNS, VECTORS, GRIDS, "some-encoder", "word")
    return folder


def test_a_dataset_gives_back_what_was_written(folder):
    dataset = Dataset(folder.path)
    np.testing.assert_array_equal(dataset.vectors, VECTORS)
    np.testing.assert_array_equal(dataset.grids, GRIDS)
    assert dataset.column("references", dataset.rows("val")) == [["A zebra"]]
    with pytest.raises(UserError, match="It has: train, val"):
        dataset.rows("test")


def test_words_and_moments_come_from_the_training_split_alone(folder):
    dataset = Dataset(folder.path)
    assert (dataset.words, dataset.counts) == (["a", "dog", "big", "cat"], [3, 2, 1, 1])
    assert (len(dataset.vocabulary()), len(dataset.vocabulary(min_count=2))) == (2 + 4, 2 + 2)
    tokens, starts, firsts = (part.tolist() for part in dataset.training_tokens())
    assert (tokens, starts, firsts) == ([2, 3, 2, 4, 3, 2, 5], [0, 2, 5, 7], [0, 2, 3])
    assert dataset.moments["vector_mean"] == [1, 2]


def test_a_newer_a_damaged_and_an_unfinished_dataset_are_refused(folder, tmp_path):
    folder.write(TABLE, folder.read(TABLE)[:-50])
    with pytest.raises(UserError, match="damaged"):
        Dataset(tmp_path)
    (tmp_path / TABLE).unlink()
    with pytest.raises(UserError, match="unfinished"):
        Dataset(tmp_path)
    folder.write_json(DATASET.manifest, {"format_version": DATASET.version + 1})
    with pytest.raises(UserError, match="Upgrade rlcap"):
        Dataset(tmp_path)


@pytest.mark.parametrize("lost_bytes", [1, 90, 200])
def test_the_journal_loses_only_the_record_that_was_being_written(tmp_path, lost_bytes):
    folder, digests = Folder.at(tmp_path), COLUMNS["digest"]
    FeatureCache(folder, "some-encoder", None).add(digests, VECTORS, GRIDS)
    [journal] = tmp_path.iterdir()
    journal.write_bytes(journal.read_bytes()[:-lost_bytes])
    assert digests[0] not in FeatureCache(folder, "another-encoder", None)
    cache = FeatureCache(folder, "some-encoder", None)
    assert [digest in cache for digest in digests] == [True, True, False]
    cache.add(digests[2:], VECTORS[2:], GRIDS[2:])
    with FeatureCache(folder, "some-encoder", None).stacked(digests[::-1]) as (vectors, grids):
        np.testing.assert_array_equal(vectors, VECTORS[::-1])
        np.testing.assert_array_equal(grids, GRIDS[::-1])
