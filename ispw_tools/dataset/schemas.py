"""The manifests' Arrow schemas, declared as data in `manifests/<name>.json`."""

import json
from functools import cache
from importlib.resources import files

import pyarrow as pa


@cache
def schema_of(manifest: str) -> pa.Schema:
    """Each column is declared as `"name": [type, meaning]`; `type[]` is a list, and `type!` is never null."""
    declared = json.loads(files("ispw_tools.manifests").joinpath(f"{manifest}.json").read_bytes())
    return pa.schema(_field(name, kind) for name, (kind, _) in declared["columns"].items())


def _field(name: str, kind: str) -> pa.Field:
    plain = kind.removesuffix("!")
    element = pa.type_for_alias(plain.removesuffix("[]"))
    return pa.field(name, pa.list_(element) if plain.endswith("[]") else element, nullable=plain == kind)
