"""How many leaves a gallery gets, how many copies of each face, how long a code, and how large a training sample."""

import math
from statistics import NormalDist
from typing import NamedTuple

from faceleaf.index.metric import Metric, padded
from faceleaf.index.widths import GROUP_BYTES

FEWEST_FACES = 512  # with fewer, an exact scan is as fast, and what was trained would give single faces away
_LEAST_BYTES, _MOST_BYTES = 24, 64  # with 16, the extra candidates cost a batch more than the scan saves
_AXES_A_BYTE = 13
_USUAL_RECALL = 0.99
_CROWD_SIGMAS = 4  # how far above a stranger's usual score the cut must lie, to let few of them through


class Shape(NamedTuple):
    leaves: int
    copies: int
    code_bytes: int
    axes: int
    spread_power: float


def choose_shape(
    faces: int, dim: int, metric: Metric, max_distance: float | None, recall: float, max_bytes_per_face: int | None
) -> Shape:
    code_bytes = code_length(dim, metric, max_distance, recall, max_bytes_per_face)
    copies = 2 if metric.l1 or code_bytes > 32 else 3  # searches that need long codes read most leaves anyway
    if max_bytes_per_face:
        copies = max(1, min(copies, int((max_bytes_per_face - code_bytes - 5) / (1.2 * code_bytes + 9))))
    return Shape(_leaves(faces), copies, code_bytes, _AXES_A_BYTE * code_bytes, _spread_power(metric, max_distance))


def code_length(
    dim: int, metric: Metric, max_distance: float | None, recall: float, max_bytes_per_face: int | None = None
) -> int:
    """In bytes. Without a threshold a search must rank strangers, whose distances differ least."""
    if max_distance is None or max_distance == math.inf:
        wanted = math.inf
    elif metric.unit:  # the bits that tell a match from the crowd grow as 1 / similarity²
        wanted = 3.3 / (1 - min(max_distance, 0.9)) ** 2
    else:
        wanted = 32 + dim / 32
    if _USUAL_RECALL < recall < 1:  # a code's error falls as the root of its length. At 1, codes are not used
        wanted *= (_sigmas(recall) / _sigmas(_USUAL_RECALL)) ** 2
    if max_bytes_per_face:  # candidates come over the network, with no second code to rule them out
        wanted = min(max(1.5 * wanted if metric.unit else wanted, 32), max_bytes_per_face / 3)
    wanted = min(max(wanted, _LEAST_BYTES), _MOST_BYTES, max(32, dim / 4), padded(dim) / 2)
    return GROUP_BYTES * round(wanted / GROUP_BYTES)


def sample_size(faces: int) -> int:
    """Training reads no more of a gallery than this."""
    return min(faces, max(2**18, 48 * _leaves(faces)))


def _leaves(faces: int) -> int:
    return max(1, int(min(faces / 128, 5 * math.sqrt(faces))))


def _spread_power(metric: Metric, max_distance: float | None) -> float:
    """Strangers are ranked mostly by the wide axes, while a match stands out from them along every axis."""
    if not metric.unit:
        return 1 if metric.l1 else 1.5
    return 2 if max_distance in (None, math.inf) else 1


def _sigmas(recall: float) -> float:
    return _CROWD_SIGMAS + NormalDist().inv_cdf(recall)
