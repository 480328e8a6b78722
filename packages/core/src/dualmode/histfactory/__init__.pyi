from .formats.pyhf_json.example_workspace import example as example
from .formats.pyhf_json.patches import Patchset as Patchset, read_patchset as read_patchset
from .jax_model import Model as Model, combine as combine, load as load
from .model.parameters import Constraint as Constraint
from .prior import (
    Partition as Partition,
    Prior as Prior,
    default_bounds as default_bounds,
    default_prior as default_prior,
    partition as partition,
)
from .toys import draw_counts as draw_counts
