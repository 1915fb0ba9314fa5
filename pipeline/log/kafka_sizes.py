"""Kafka's DescribeLogDirs request, which aiokafka lacks."""

from collections.abc import Sequence
from typing import Any

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Int16, Int32, Int64, Schema, String

_NAME = String("utf-8")
_REPLICA = (("partition", Int32), ("size", Int64), ("lag", Int64), ("is_future", Boolean))


class _Reply(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 35, 1
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "folders",
            Array(
                ("error_code", Int16),
                ("folder", _NAME),
                ("topics", Array(("name", _NAME), ("replicas", Array(*_REPLICA)))),
            ),
        ),
    )


class _Version1(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION = 35, 1
    RESPONSE_TYPE = _Reply
    SCHEMA = Schema(("topics", Array(("name", _NAME), ("partitions", Array(Int32)))))


class SizesRequest(Request[_Version1]):  # type: ignore[misc]
    API_KEY = 35

    def __init__(self, topics: Sequence[tuple[str, Sequence[int]]]) -> None:
        self._topics = topics

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class(self._topics)
