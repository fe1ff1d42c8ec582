"""Usage: sample_vectors.py PEOPLE. Writes generated 512-d vectors, which are of no real face, to try the guides with.

faces.npz      three faces of each person, with ids and names
queries.npy    a fourth face of the first person, and a stranger
newcomer.txt   another stranger, as numbers with commas between them
"""

import sys

import numpy as np

rng = np.random.default_rng(0)
people = int(sys.argv[1])
identities = rng.standard_normal((people + 2, 512))


def faces_of(rows):
    return (identities[rows] + 0.7 * rng.standard_normal((len(rows), 512))).astype(np.float32)


rows = np.repeat(np.arange(people), 3)
ids = [f"face-{number}" for number in range(len(rows))]
np.savez("faces.npz", vectors=faces_of(rows), id=ids, person=[f"person-{row}" for row in rows])
np.save("queries.npy", faces_of([0, people]))
np.savetxt("newcomer.txt", faces_of([people + 1]), fmt="%.5f", delimiter=",")
print(f"wrote {len(rows):,} generated faces of {people:,} people")
