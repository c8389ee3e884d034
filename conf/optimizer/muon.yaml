name: muon
# For timm's weights, from scratch, and from a run. Muon's steps have one size, and most of timm's kernels are large.
learning_rate: ${if_pretrained:0.006,0.005,0.002}
weight_decay: 0.05
