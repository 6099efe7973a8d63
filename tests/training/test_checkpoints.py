import torch

from ispw_tools.training.checkpoints import WEIGHTS, History, read_tensors, save_weights


def test_what_is_read_of_a_checkpoint_does_not_keep_its_file_mapped(tmp_path):
    """Windows refuses to replace a mapped file, so a resumed run could not write its next checkpoint."""
    save_weights(tmp_path, torch.nn.Identity(), History(), {"moment": torch.ones(10_000)})
    tensors, _ = read_tensors(tmp_path, "optimiser")
    with (tmp_path / WEIGHTS).open("r+b") as file:
        file.write(bytes(40_000))
    assert tensors["moment"].sum() == 10_000
