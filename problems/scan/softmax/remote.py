"""Give an anchor that lies far from all other points every one of its impostors.

Its distances are so long that the least step reorders its impostors, and no sample stands for them.
"""

import numpy as np

from ...rows.distances import distances
from ...support.arrays import Floats
from .sample import Sample

_REMOTE = 1e3  # A squared distance. A step of one part in this changes a weight e-fold.
_OUTLYING = 100.0  # Of the median squared length. Only such anchors are looked at.


def with_remote_anchors_whole(sample: Sample, Z: Floats) -> Sample:
    """Return the sample of the (n, r) mapped points, at most doubled by the remotest anchors."""
    layout, draws = sample
    lengths = np.einsum("if,if->i", Z, Z)[layout.anchors]
    remote = np.flatnonzero(lengths > max(_REMOTE, _OUTLYING * np.median(lengths)))
    if not len(remote):
        return sample
    nearest = layout.candidates[layout.targets[layout.starts[remote]]]
    apart = distances(Z, layout.anchors[remote], nearest)
    most = min(len(draws.impostors) // len(layout.candidates), np.count_nonzero(apart > _REMOTE))
    if not most:
        return sample
    impostors, log_counts = (
        np.split(each, draws.impostor_starts[1:-1]) for each in (draws.impostors, draws.log_counts)
    )
    for a in remote[np.argsort(-apart)[:most]]:
        kept = np.ones(len(layout.candidates), bool)
        kept[layout.class_start[a] : layout.class_stop[a]] = False
        kept[layout.targets[layout.starts[a] : layout.starts[a + 1]]] = False
        impostors[a], log_counts[a] = np.flatnonzero(kept), np.zeros(np.count_nonzero(kept))
    return Sample(
        layout,
        draws._replace(
            impostor_starts=np.cumsum([0, *map(len, impostors)]),
            impostors=np.concatenate(impostors),
            log_counts=np.concatenate(log_counts),
        ),
    )
