_target_: examples.keypoints.YoloPose
root: null
range: [0, 255]
