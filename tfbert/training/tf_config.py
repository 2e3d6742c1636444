"""Reads the environment variable TF_CONFIG, and joins the workers that it lists."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tfbert.io.console import say
from tfbert.runtime.errors import TfbertError
from tfbert.training.cluster import Cluster

_ROLES = ("chief", "worker")
_EXAMPLE_TF_CONFIG = (
    '{"cluster": {"worker": ["HOST:PORT", "HOST:PORT"]}, "task": {"type": "worker", "index": 0}}'
)


@contextmanager
def join_cluster() -> Iterator[Cluster]:
    """Joins the workers of TF_CONFIG, if it lists several, and yields the cluster."""
    tf_config = _read_tf_config()
    workers = _parse_workers(tf_config)
    if len(workers.addresses) < 2:
        yield Cluster()
        return
    from tfbert.training.multi_worker import join_workers  # loads TensorFlow

    addresses = ", ".join(workers.addresses)
    say(f"TF_CONFIG makes this worker {workers.own_index} of {addresses}. Waiting for the others.")
    with join_workers(tf_config, index=workers.own_index, size=len(workers.addresses)) as cluster:
        yield cluster


class _Workers(NamedTuple):
    addresses: list[str]  # with the chief's first
    own_index: int


def _read_tf_config() -> str:
    """Returns TF_CONFIG, after renaming any `master` in it to `chief`.

    That is Google Cloud's name for the chief. TensorFlow's strategy refuses it, and reads the
    variable for itself, so the environment is changed too.
    """
    tf_config = os.environ.get("TF_CONFIG", "").strip()
    if '"master"' in tf_config and '"chief"' not in tf_config:
        tf_config = tf_config.replace('"master"', '"chief"')
        os.environ["TF_CONFIG"] = tf_config
    return tf_config


def _parse_workers(tf_config: str) -> _Workers:
    if tf_config in ("", "{}"):
        return _Workers(addresses=[], own_index=0)
    invalid = TfbertError(
        "TF_CONFIG must list the workers, with at most a chief beside them, and say which of "
        f"them this is. Unset it, or write it like {_EXAMPLE_TF_CONFIG}."
    )
    try:
        fields = json.loads(tf_config)
        addresses_by_role = fields["cluster"]
        members = []
        addresses = []
        for role in _ROLES:
            for index in range(len(addresses_by_role.get(role, ()))):
                members.append((role, index))
                addresses.append(addresses_by_role[role][index])
        own_index = members.index((fields["task"]["type"], int(fields["task"]["index"])))
        ports = [address.rpartition(":")[2] for address in addresses]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise invalid from None

    has_only_known_roles = set(addresses_by_role) <= set(_ROLES)
    if not has_only_known_roles or not all(port.isdigit() for port in ports):
        raise invalid
    return _Workers(addresses, own_index)
