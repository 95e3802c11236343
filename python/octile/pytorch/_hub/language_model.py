"""A causal language model whose training loss needs no logits."""

import sys
from typing import Any

import torch
import torch.nn.functional as F

from octile.pytorch._hub.override import Override
from octile.pytorch._hub.parts import is_patched, is_plain_linear
from octile.pytorch._loss import summed_loss


class FusedLoss(Override):
    config: Any
    _is_wanted = True  # by the last convert_model()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        given = self._by_name(args, kwargs)
        if given.get("labels") is not None and given.get("use_cache") is None:
            given["use_cache"] = given.get("past_key_values") is not None
        keeps = given.get("logits_to_keep", 0)
        wants_logits = not self.training or not isinstance(keeps, int) or keeps
        if given.get("labels") is None or wants_logits or self.obstacle():
            return super().forward(**given)

        given.pop("logits_to_keep", None)
        labels, as_dict = given.pop("labels"), given.pop("return_dict", None)
        outputs = self.get_submodule(self.base_model_prefix)(**given, return_dict=True)
        output = self._output(self._loss(outputs.last_hidden_state, labels, given), outputs, given)
        return (
            output
            if (self.config.return_dict if as_dict is None else as_dict)
            else output.to_tuple()
        )

    def obstacle(self: Any) -> str | None:
        """Why the loss must be found from the logits, if there is a reason."""
        if not self._is_wanted:
            return "fused_loss is False"
        if not is_plain_linear(self.lm_head) or self.lm_head.bias is not None:
            return "the head has a hook, a bias or an adapter"
        if is_patched(self._stock.forward):
            return "the model's forward() was replaced"
        is_causal = "_loss_function" not in vars(self) and self.loss_type in (None, "ForCausalLM")
        losses = sys.modules["transformers.loss.loss_utils"].LOSS_MAPPING
        if not is_causal or is_patched(losses["ForCausalLM"]):
            return "the model has a loss function of its own"
        return None

    def _loss(
        self: Any, x: torch.Tensor, labels: torch.Tensor, given: dict[str, Any]
    ) -> torch.Tensor:
        family, ignored = self._family, given.get("ignore_index", -100)
        targets = given.get("shift_labels")
        if targets is None:
            targets = F.pad(labels[..., 1:], (0, 1), value=ignored)
        return summed_loss(
            x.flatten(0, -2),
            self.lm_head.weight,
            targets.flatten().to(x.device),
            given.get("num_items_in_batch"),
            ignored,
            1 / getattr(self.config, family.logit_divisor) if family.logit_divisor else 1.0,
            getattr(self.config, family.logit_cap) if family.logit_cap else None,
        )

    def _output(self: Any, loss: torch.Tensor, outputs: Any, given: dict[str, Any]) -> Any:
        """In the stock model's class, and with its load-balancing loss."""
        source = sys.modules[self._stock.__module__]
        fields = {key: value for key, value in outputs.items() if key != "last_hidden_state"}
        if outputs.get("router_logits"):
            fields["aux_loss"] = source.load_balancing_loss_func(
                *(outputs.router_logits, self.num_experts, self.num_experts_per_tok),
                given.get("attention_mask"),
            )
            loss = loss + self.router_aux_loss_coef * fields["aux_loss"]
        name = next(name for name in _OUTPUTS if hasattr(source, name))
        return getattr(source, name)(loss=loss, **fields)


_OUTPUTS = (
    "MoeCausalLMOutputWithPast",
    "CausalLMOutputWithCrossAttentions",
    "CausalLMOutputWithPast",
)
