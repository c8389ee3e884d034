_target_: examples.keypoints.Pose
