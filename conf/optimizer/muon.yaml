name: muon
learning_rate: ${if_pretrained:0.006,0.005}
weight_decay: 0.05
