profile: quick
experiments: [03_svhn]
joint_cuts: [SE-3]
repel_cuts: [SE-2, SE-3]
width: 1.5
