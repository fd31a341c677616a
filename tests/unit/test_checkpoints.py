import torch

from thoraxrl.storage.checkpoint import TENSORS, Checkpoint, read_checkpoint, write_checkpoint


def test_a_frozen_weight_is_stored_once_and_comes_back_in_every_group(tmp_path):
    frozen, trained = torch.randn(2, 200_000)
    tensors = {
        "module": {"network.frozen": frozen.clone(), "network.trained": trained.clone()},
        "best": {"frozen": frozen.clone(), "trained": trained + 1},
        "before_rl": {"frozen": frozen.clone(), "trained": trained[:100_000].clone()},
    }
    write_checkpoint(Checkpoint({"update": 3}, tensors), tmp_path)
    assert (tmp_path / TENSORS).stat().st_size < 3.6 * frozen.nbytes
    values, read = read_checkpoint(tmp_path)
    read["module"]["network.frozen"] += 1
    tensors["module"]["network.frozen"] += 1
    torch.testing.assert_close(dict(read), tensors, rtol=0, atol=0)
    assert values == {"update": 3}
