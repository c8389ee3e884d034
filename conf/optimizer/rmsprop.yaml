name: rmsprop
learning_rate: 0.001
weight_decay: 0.00004
