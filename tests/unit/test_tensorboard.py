import struct

from tensorboardX.proto.event_pb2 import Event

from thoraxrl.storage.tensorboard import TensorBoardLog


def scalars(folder):
    """A record is its length, a checksum, the event and another checksum."""
    for file in folder.glob("events.out.tfevents.*"):
        rest = file.read_bytes()
        while rest:
            (length,) = struct.unpack("<Q", rest[:8])
            event, rest = Event.FromString(rest[12 : 12 + length]), rest[16 + length :]
            yield from ((event.step, each.tag, each.simple_value) for each in event.summary.value)


def test_each_epoch_is_logged_once_and_a_rewound_history_replaces_the_log(tmp_path):
    def epoch(updates, loss):
        return {"updates": updates, "train": {"loss": loss}, "validation": {"reward": 0.5, "undefined": None}}

    log = TensorBoardLog(tmp_path)
    for history in ([epoch(3, 2), epoch(6, 9)], [epoch(3, 2)], [epoch(3, 2), epoch(6, 1)]):
        log.write(history)
    log.close()
    assert list(scalars(tmp_path)) == [
        (3, "train.loss", 2),
        (3, "validation.reward", 0.5),
        (6, "train.loss", 1),
        (6, "validation.reward", 0.5),
    ]
