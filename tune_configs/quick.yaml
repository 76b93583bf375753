# Drawn scenes and small networks: a search that a laptop finishes in minutes.
data:
  source: scenes
  encoder: dinov2
batch_size: 16
generator:
  kind: lstm
  embedding: 128
  hidden: 128
  dropout: 0.1
discriminator:
  embedding: 32
  filters: {1: 32, 2: 32, 3: 32, 4: 32}
pretraining:
  learning_rate: 0.003
schedule:
  generator_pretrain_epochs: 8
  discriminator_pretrain_epochs: 1
  adversarial_epochs: 2
  generator_epochs: 0.5
  discriminator_epochs: 0.5
search:
  trials: 4
  space:
    schedule.generator_pretrain_epochs: [2, 8]
    schedule.discriminator_pretrain_epochs: [1, 2]
    schedule.adversarial_epochs: [1, 2]
    schedule.generator_epochs: [0.5, 1]
    schedule.discriminator_epochs: [0.25, 0.5]
