"""Weight-normed layers. The initialization of each whose name starts with `lost` has no effect."""

import warnings


def in_torch():
    import torch
    from torch import nn

    warnings.simplefilter("ignore")
    wrappers = {"new": nn.utils.parametrizations.weight_norm, "old": nn.utils.weight_norm}
    model = nn.ModuleDict()
    for kind, wrap in wrappers.items():
        for name in ("lost", "lost_data", "untouched", "through_v", "overruled", "assigned"):
            model[f"{name}_{kind}"] = wrap(nn.Conv1d(8, 8, 3))
        nn.init.normal_(model[f"lost_{kind}"].weight, std=0.01)
        model[f"lost_data_{kind}"].weight.data.normal_(0, 0.01)
        nn.init.normal_(model[f"overruled_{kind}"].weight)
        for name in ("through_v", "overruled"):
            nn.init.normal_(list(model[f"{name}_{kind}"].parameters())[-1])
        model[f"untouched_{kind}"](torch.ones(8, 5)).relu_()
        nn.init.normal_((before := nn.Conv1d(8, 8, 3)).weight)
        model[f"before_{kind}"] = wrap(before)
    model["assigned_new"].weight = model["assigned_new"].weight.detach().normal_()
    return model.bfloat16()


def in_paddle():
    import paddle
    from paddle import nn

    model = nn.LayerDict({k: nn.utils.weight_norm(nn.Conv1D(8, 8, 3)) for k in ("lost", "kept")})
    with paddle.no_grad():
        model["lost"].weight.set_value(paddle.randn([8, 8, 3]))
    return model
