profile: modern
dataset: svhn
ood: cifar10
cuts: [SE-1, SE-2, SE-3, SE-4, DE]
members: 15
epochs: 30
batch_size: 256
shift: 2  # no flips: a mirrored digit is not that digit
precision: bfloat16
dropout_p: 0.5
dropconnect_p: 0.4
