name: adamw
# For timm's weights, from scratch, and from a run.
learning_rate: ${if_pretrained:0.003,0.005,0.001}
weight_decay: 0.05
