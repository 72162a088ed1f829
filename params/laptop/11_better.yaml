profile: laptop
experiments: [03_svhn]
joint_cuts: [SE-2, SE-3]
repel_cuts: [SE-1, SE-2]
width: 1.25  # about the FLOPs of SE-2 with five members
