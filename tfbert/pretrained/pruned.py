"""The sizes of a pruned encoder's layers: checking them, and saying them in words."""

from pathlib import Path

from tfbert.io.damaged import altered_file_error
from tfbert.runtime.errors import counted
from tfbert.runtime.model_config import BertConfig


def check_pruned_sizes(path: Path, config: BertConfig) -> None:
    """Raises an error if the config that was read from `path` has sizes that no pruning leaves."""
    key = "model.encoder.pruned_sizes"
    if len(config.layer_sizes) != config.num_hidden_layers:
        sizes = counted(len(config.pruned_sizes), "size")
        layers = counted(config.num_hidden_layers, "layer")
        raise altered_file_error(path, f"`{key}` has {sizes} for {layers}")
    whole = config.whole_layer_size
    for index, size in enumerate(config.pruned_sizes):
        if not (1 <= size.heads <= whole.heads and 1 <= size.units <= whole.units):
            raise altered_file_error(
                path,
                f"`{key}[{index}]` is {list(size)}, but a layer has 1 to {whole.heads} heads "
                f"and 1 to {whole.units} units",
            )


def describe_pruning(config: BertConfig) -> str:
    """Returns a sentence on what each layer of a pruned encoder has kept."""
    heads = " + ".join(str(size.heads) for size in config.pruned_sizes)
    units = " + ".join(f"{size.units:,}" for size in config.pruned_sizes)
    return (
        f"The encoder is pruned to {counted(config.num_hidden_layers, 'layer')}, with {heads} "
        f"attention heads and {units} feed-forward units, where a whole layer has "
        f"{config.num_attention_heads} and {config.intermediate_size:,}."
    )
