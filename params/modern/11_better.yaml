profile: modern
experiments: [03_svhn, 04_cifar10]
members: 5
joint_cuts: [SE-1, SE-2]
repel_cuts: [SE-1, SE-2]
width: 1.3  # a third of the FLOPs of a DE of five
