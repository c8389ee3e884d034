name: sgd
learning_rate: ${if_pretrained:0.01,0.05}
weight_decay: 0.0001
