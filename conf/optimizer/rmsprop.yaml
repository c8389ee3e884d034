name: rmsprop
learning_rate: ${if_pretrained:0.0002,0.001}
weight_decay: 0.00004
