"""`faceleaf create --tree svm`, the job of the k-means–SVM tree."""

from unittest.mock import Mock

from faceleaf.index import svm_tree
from tests.harness import wait_for
from tests.shared_data import workloads


def test_a_worker_serves_from_the_svm_tree(new_gallery, monkeypatch):
    real, gallery = workloads().load("real-128"), new_gallery()
    gallery.run("create", "--dim", 128, "--metric", "cosine", "--max-distance", 0.5, "--tree", "svm")
    client, store = gallery.client(), gallery.store()
    client.publish({"id": row, "vector": vector} for row, vector in enumerate(real.vectors[:6000]))
    gallery.serve()
    client.sync()
    monkeypatch.setattr(svm_tree, "grow", grow := Mock(wraps=svm_tree.grow))
    gallery.run("rebuild")
    grow.assert_called_once()
    head = store.head()
    wait_for(lambda: client.describe().generation >= head.generation)
    assert (head.built.tree, head.built.faces) == ("svm", 6000)

    def found(**options):
        replies = client.search_many(real.queries[:600], **options)
        return {(query, match.id) for query, reply in enumerate(replies) for match in reply.matches}

    exact = found(exact=True)
    assert len(found() & exact) >= 0.98 * len(exact)
    assert len(found(leaves=1) & exact) < 0.95 * len(exact)  # the leaves do divide the gallery

    client.upsert("new", real.queries[-1])
    assert client.search(real.queries[-1]).matches[0].id == "new"
