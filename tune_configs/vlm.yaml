# The recipe of the pre-trained generator. A dataset of image tokens gets it when no config is named.
generator:
  kind: vlm
pretraining:
  learning_rate: 0.0004
  weight_decay: 0.01
policy:
  learning_rate: 0.0001
  weight_decay: 0
  temperature: 0.7
reward:
  match: 1
  match_centering: 0.5
decoding:
  method: beam
  length_bonus: 0.25
validation:
  images: 500
schedule:
  generator_pretrain_epochs: 2
  discriminator_pretrain_epochs: 1
  adversarial_epochs: 2
  generator_epochs: 1
  discriminator_epochs: 0.25
search:
  trials: 6
  space:
    schedule.generator_pretrain_epochs: [1, 3]
    schedule.discriminator_pretrain_epochs: [1, 2]
    schedule.adversarial_epochs: [1, 3]
    schedule.generator_epochs: [0.5, 1]
    schedule.discriminator_epochs: [0.25, 0.5]
