"""check_schema.py TRACE...: parses traces with Perfetto's own schema, and checks its rules."""

import sys
from collections import defaultdict
from pathlib import Path

try:
    from google.protobuf.unknown_fields import UnknownFieldSet
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
except ImportError as error:
    print(f"the packages of tests/profiler/requirements.txt are missing: {error}", file=sys.stderr)
    sys.exit(77)


def check_fields(message):
    unknown = [field.field_number for field in UnknownFieldSet(message)]
    assert not unknown, f"{message.DESCRIPTOR.name} has the unknown fields {unknown}"
    for field, value in message.ListFields():
        repeated = hasattr(value, "append")
        for item in value if repeated else [value]:
            if field.type == field.TYPE_MESSAGE:
                check_fields(item)
            elif field.type == field.TYPE_STRING:
                assert isinstance(item, str), f"{field.name} is not UTF-8: {item}"


def check_events(trace):
    tracks, interned, arrows = {0}, defaultdict(set), {}
    depth, latest, landed = defaultdict(int), defaultdict(int), 0
    assert trace.packet[0].sequence_flags & 1, "interning is never started"
    for packet in trace.packet:
        assert packet.trusted_packet_sequence_id != 0
        for field, entries in packet.interned_data.ListFields():
            interned[field.name] |= {entry.iid for entry in entries}
        if packet.HasField("track_descriptor"):
            assert packet.track_descriptor.uuid not in tracks
            assert packet.track_descriptor.parent_uuid in tracks
            tracks.add(packet.track_descriptor.uuid)
        if not packet.HasField("track_event"):
            continue
        event, track = packet.track_event, packet.track_event.track_uuid
        assert packet.sequence_flags & 2
        assert track != 0 and track in tracks
        assert set(event.category_iids) <= interned["event_categories"]
        for annotation in event.debug_annotations:
            assert annotation.name_iid in interned["debug_annotation_names"]
        if event.type in (TrackEvent.TYPE_SLICE_BEGIN, TrackEvent.TYPE_INSTANT):
            assert event.name_iid in interned["event_names"]
        if event.type in (TrackEvent.TYPE_SLICE_BEGIN, TrackEvent.TYPE_SLICE_END):
            depth[track] += 1 if event.type == TrackEvent.TYPE_SLICE_BEGIN else -1
            assert depth[track] >= 0 and packet.timestamp >= latest[track], "slices do not nest"
            latest[track] = packet.timestamp
        for flow in event.flow_ids:
            assert flow not in arrows
            arrows[flow] = packet.timestamp
        for flow in event.terminating_flow_ids:
            assert arrows.pop(flow) <= packet.timestamp, "an arrow points back in time"
            landed += 1
    assert not any(depth.values()), "a slice never ends"
    assert landed > 0, "no arrow leads from a launch to its work"


for path in sys.argv[1:]:
    parsed = Trace.FromString(Path(path).read_bytes())
    check_fields(parsed)
    check_events(parsed)
