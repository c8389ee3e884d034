name: adamw
learning_rate: ${if_pretrained:0.001,0.005}
weight_decay: 0.05
