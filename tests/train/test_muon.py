import torch
from hypothesis import given
from hypothesis import strategies as st

from capsight.train.muon import MuonAdamW, orthogonalize_matrices


@given(st.integers(1, 8), st.booleans())
def test_singular_values_become_about_one(row_count, transposed):
    matrices = torch.randn(2, row_count, 32, generator=torch.Generator().manual_seed(row_count))
    singular_values = torch.linalg.svdvals(
        orthogonalize_matrices(matrices.mT if transposed else matrices)
    )
    assert ((singular_values > 0.6) & (singular_values < 1.25)).all()


def test_updates_match_pytorch_muon_and_adamw():
    weight, bias = torch.randn(16, 4, 3, 3), torch.randn(16)
    expected_weight, expected_bias = weight.flatten(1).clone(), bias.clone()
    settings = {"lr": 0.01, "weight_decay": 0.1}
    groups = [{"params": [weight], "muon": True}, {"params": [bias], "muon": False}]
    optimizers = (
        MuonAdamW(groups, **settings),
        torch.optim.Muon([expected_weight], adjust_lr_fn="match_rms_adamw", **settings),
        torch.optim.AdamW([expected_bias], **settings),
    )
    for _ in range(3):
        weight.grad, bias.grad = torch.randn_like(weight), torch.randn_like(bias)
        expected_weight.grad, expected_bias.grad = weight.grad.flatten(1).clone(), bias.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
        optimizers[0].load_state_dict(optimizers[0].state_dict())
    # PyTorch orthogonalizes in bfloat16. The three steps move a weight by about 6e-3.
    torch.testing.assert_close(weight.flatten(1), expected_weight, atol=5e-4, rtol=0)
    torch.testing.assert_close(bias, expected_bias)
