profile: modern
dataset: cifar10
ood: svhn
cuts: [SE-1, SE-2, DE]
members: 15
epochs: 100
batch_size: 256
flip: true
shift: 4
precision: bfloat16
dropout_p: 0.1
dropconnect_p: 0.1
